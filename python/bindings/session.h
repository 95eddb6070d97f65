// `_core.Session`, the base of `oarlock.Session`.
#pragma once

#include "interpreter.h"

namespace oarlock::python {

void bind_session(nb::module_& module);

}  // namespace oarlock::python
