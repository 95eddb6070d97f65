// The kernels that index, search and accumulate. Each factory gives null for what it leaves to the
// reference kernel.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

std::unique_ptr<Kernel> create_gather_elements(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_scatter_elements(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_flat_index(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_count_true(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_find_true(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_arg_reduce(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_top_k(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_cumulative(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
