// The convolutions of special shapes, which create_conv() tries before the general one.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu::gemm {

// For weights of the form "winograd".
std::unique_ptr<Kernel> create_winograd(const KernelRequest& request, Isa isa);

// Takes over 3 x 3 convolutions with strides of 1, for the shapes where that pays.
// Everything else stays with `general`.
std::unique_ptr<Kernel> with_winograd(const KernelRequest& request, Isa isa,
                                      std::unique_ptr<Kernel> general);

// Takes over 2-D convolutions with few channels in each group.
std::unique_ptr<Kernel> with_direct_conv(const KernelRequest& request, Isa isa,
                                         std::unique_ptr<Kernel> general);

// Takes over long convolutions along the last spatial axis alone, with one group and strides of 1.
std::unique_ptr<Kernel> with_line_winograd(const KernelRequest& request, Isa isa,
                                           std::unique_ptr<Kernel> general);

}  // namespace oarlock::cpu::gemm
