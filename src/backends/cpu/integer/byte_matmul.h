// Exact products of 8-bit matrices.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_byte_matmul(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
