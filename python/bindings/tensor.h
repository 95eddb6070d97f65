// `oarlock.Tensor`, and `_core.OpenDevice`. Everything here needs the GIL.
#pragma once

#include "core/value.h"
#include "interpreter.h"

namespace oarlock {
struct OpenDevice;
}

namespace oarlock::python {

// Dense, and never written.
struct PythonTensor {
  Tensor tensor;
};

// What an object that stands for a device holds as `_open`, if its name is not enough to open it.
struct PythonDevice {
  std::shared_ptr<const OpenDevice> open;
};

// As to_python(), with a Tensor for each array.
nb::object to_resident(const Value& value);

void bind_tensor(nb::module_& module);

}  // namespace oarlock::python
