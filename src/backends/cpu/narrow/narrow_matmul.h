// Products with quantised and half-precision weights.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_narrow_matmul(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
