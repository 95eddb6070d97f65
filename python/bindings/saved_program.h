// `_core.save`, `_core.load` and `_core.is_saved`: programs as .oar files.
#pragma once

#include "interpreter.h"

namespace oarlock::python {

void bind_saved_program(nb::module_& module);

}  // namespace oarlock::python
