// The reference implementations of program/primitives/integer.h.
#pragma once

#include "backends/reference/kernels.h"

namespace oarlock::reference {

KernelFunction run_integer_matmul, run_dynamic_quantize;

}  // namespace oarlock::reference
