// The float32 kernels that are built on matrix products. Each factory gives null for other types.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_matmul(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_conv(const KernelRequest& request, Isa isa);
// For a separable convolution, and for a plain one whose weights are interleaved.
std::unique_ptr<Kernel> create_plane_conv(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_assembled_conv(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_attention(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
