// DLPack, both ways. It needs the GIL.
#pragma once

#include <optional>

#include "core/tensor.h"
#include "interpreter.h"

namespace oarlock::python {

// A numpy array over the same memory: `numpy.from_dlpack`, and the narrow floats that it refuses.
nb::object from_dlpack(nb::handle object);

// The object's memory, borrowed, if that is a CUDA device's.
std::optional<Tensor> from_device_dlpack(nb::handle object);

// What `__dlpack_device__` and `__dlpack__` give for a dense tensor. Its memory is shared read-only
// where other libraries can address it, and otherwise copied to the host.
nb::tuple dlpack_device_of(const Tensor& tensor);
nb::object to_dlpack(Tensor tensor, nb::handle max_version, nb::handle device, nb::handle copy);

}  // namespace oarlock::python
