// `_core.Program`: a compiled model, and the file that it can be pickled from. Immutable.
#pragma once

#include "api/compile.h"
#include "base/mapped_file.h"
#include "interpreter.h"

namespace oarlock::python {

struct PythonProgram {
  std::shared_ptr<const Program> program;
  // Null unless the model is one file that holds all of its data.
  std::shared_ptr<const MappedFile> file;
};

void bind_program(nb::module_& module);

}  // namespace oarlock::python
