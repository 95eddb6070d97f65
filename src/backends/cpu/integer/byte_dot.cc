#include "backends/cpu/integer/byte_dot.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace oarlock::cpu {

bool has_byte_dot([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return __builtin_cpu_supports("avx512vnni");
  // Not every supported compiler can ask for AVX-VNNI by name.
  static const bool has_avx_vnni = [] {
    constexpr unsigned kAvxVnni = 1U << 4;
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & kAvxVnni) != 0;
  }();
  return isa == Isa::kAvx2 && has_avx_vnni;
#elif defined(__aarch64__) && defined(__linux__)
  return isa == Isa::kNeon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  return isa == Isa::kNeon;
#else
  return false;
#endif
}

}  // namespace oarlock::cpu
