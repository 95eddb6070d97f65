// Bools and elements narrower than a byte, as other code leaves them.
#pragma once

#include "core/tensor.h"

namespace oarlock {

// Other libraries may set bits that they ignore and kernels require to be zero. Gives a copy of a
// host tensor without them if it has any, and otherwise the tensor itself.
Tensor without_spare_bits(Tensor tensor);

}  // namespace oarlock
