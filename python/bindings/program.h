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

// The nodes, the copies and the fallbacks, for `_placement.to_placement`.
nb::tuple to_python(const PlacementReport& report);

CompileOptions to_options(nb::handle device, bool optimize, const nb::dict& shapes,
                          const nb::list& keep, const nb::dict& place, bool strict,
                          nb::handle quantize);

// The rows of `Session.inputs` and `.outputs`, and `.metadata`.
nb::list describe_inputs(const Signature& signature);
nb::list describe_outputs(const Signature& signature);
nb::dict describe_metadata(const Signature& signature);

void bind_program(nb::module_& module);

}  // namespace oarlock::python
