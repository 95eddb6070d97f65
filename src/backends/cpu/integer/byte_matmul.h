// Exact products of 8-bit matrices, and the quantising of their left operands.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_byte_matmul(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_integer_matmul(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_dynamic_quantize(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
