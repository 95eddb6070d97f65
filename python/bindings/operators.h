// Custom operators that are Python functions. python/oarlock/_operators.py is the other side.
#pragma once

#include "interpreter.h"

namespace oarlock::python {

void bind_operators(nb::module_& module);

}  // namespace oarlock::python
