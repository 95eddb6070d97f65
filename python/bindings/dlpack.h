// Reading DLPack objects. It needs the GIL.
#pragma once

#include "interpreter.h"

namespace oarlock::python {

// A numpy array over the same memory: `numpy.from_dlpack`, and the narrow floats that it refuses.
nb::object from_dlpack(nb::handle object);

}  // namespace oarlock::python
