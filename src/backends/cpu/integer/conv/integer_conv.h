// The factories of the kernels for program/primitives/integer_conv.h.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_integer_conv(const KernelRequest& request, Isa isa);
// For weights of the form "depthwise".
std::unique_ptr<Kernel> create_integer_depthwise(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_byte_lookup(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
