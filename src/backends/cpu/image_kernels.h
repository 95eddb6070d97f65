// The kernels of program/primitives/image.h.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_group_moments(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_assembled_conv(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
