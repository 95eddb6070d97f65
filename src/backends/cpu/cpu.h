// The CPU back end: vectorised, threaded kernels. Thread-safe.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/device/kernel.h"

namespace oarlock::cpu {

// An instruction set that kernels are compiled for.
enum class Isa : uint8_t { kBaseline, kNeon, kAvx2, kAvx512 };

// "baseline", "neon", "avx2" or "avx512".
std::string_view name_of(Isa isa);

// Those that this build and this processor support, the best first.
const std::vector<Isa>& available_isas();

// The best one, unless the environment variable OARLOCK_CPU_ISA names another available one.
// Any other value is a device error.
Isa default_isa();

// Null where the CPU has nothing better than the reference kernel.
std::unique_ptr<Kernel> create_kernel(const KernelRequest& request, Isa isa);

// Measures the float32 multiply-add rate of `threads` threads at once, in about 0.2 s.
double fma_peak_gflops(int threads, Isa isa);

}  // namespace oarlock::cpu
