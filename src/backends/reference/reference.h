// The reference back end: every primitive on every type, written for clarity. It is the oracle for
// constant folding and for the tests of other back ends. Thread-safe.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "runtime/device/kernel.h"

namespace oarlock::reference {

// Covers every primitive that is neither a view nor control.
std::unique_ptr<Kernel> create_kernel(const KernelRequest& request);

// Runs one operation now, on the calling thread. The inputs are aligned host tensors. The outputs
// are dense and own their memory, strings included.
std::vector<Tensor> evaluate(const Operation& op, std::span<const Tensor> inputs,
                             std::span<const int64_t> dims);

}  // namespace oarlock::reference
