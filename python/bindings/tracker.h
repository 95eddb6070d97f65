// Talking to a tracker.
#pragma once

#include "interpreter.h"

namespace oarlock::python {

void bind_tracker(nb::module_& module);

}  // namespace oarlock::python
