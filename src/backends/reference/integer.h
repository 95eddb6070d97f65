// The reference implementations of program/primitives/integer.h and integer_conv.h.
#pragma once

#include "backends/reference/kernels.h"

namespace oarlock::reference {

KernelFunction run_integer_matmul, run_dynamic_quantize, run_integer_conv, run_byte_lookup;

// Writes the result of a product or convolution, from the sums that it has before its bias.
void finish_integer_sums(const Operation& op, const KernelArgs& args,
                         std::span<const int32_t> sums);

}  // namespace oarlock::reference
