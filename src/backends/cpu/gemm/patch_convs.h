// The convolutions that go patch by patch, which create_conv() tries before the general one.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu::gemm {

// For weights of the form "winograd".
std::unique_ptr<Kernel> create_winograd(const KernelRequest& request, Isa isa);

// Takes over depthwise convolutions with the common square kernels, and strides and dilations of 1.
// Everything else stays with `general`.
std::unique_ptr<Kernel> with_depthwise_patches(const KernelRequest& request, Isa isa,
                                               std::unique_ptr<Kernel> general);

// Takes over long convolutions along the last spatial axis alone, with one group and strides of 1.
std::unique_ptr<Kernel> with_line_winograd(const KernelRequest& request, Isa isa,
                                           std::unique_ptr<Kernel> general);

}  // namespace oarlock::cpu::gemm
