// Which Highway targets are compiled, and how code picks the one for an Isa.
//
// A file of vector code includes this before any Highway header:
//
//   #include "backends/cpu/simd/targets.h"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "backends/cpu/simd/this_file.cc"
//   #include <hwy/foreach_target.h>
//   #include "backends/cpu/simd/vector-inl.h"
//
// It defines a table of functions in namespace oarlock::cpu::HWY_NAMESPACE, between
// HWY_BEFORE_NAMESPACE() and HWY_AFTER_NAMESPACE(), and under `#if HWY_ONCE` a function that
// returns OARLOCK_FOR_ISA(isa, kTable). Highway's own dispatch is not used, because a process may
// run several instruction sets side by side.
#pragma once

#include "backends/cpu/cpu.h"

// The baseline is the one-lane target, the only portable one that every supported compiler and
// Highway release builds correctly. No target has scalable vectors.
#define HWY_BROKEN_EMU128 1
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_SCALAR))
#if defined(__aarch64__)
#define HWY_BASELINE_TARGETS (HWY_NEON | HWY_SCALAR)
#define HWY_COMPILE_ALL_ATTAINABLE
#elif defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_SCALAR
#else
#define HWY_BASELINE_TARGETS HWY_SCALAR
#define HWY_COMPILE_ONLY_SCALAR
#endif

// The `name` that was compiled for `isa`, which must be available.
#if defined(__aarch64__)
#define OARLOCK_FOR_ISA(isa, name) ((isa) == Isa::kNeon ? N_NEON::name : N_SCALAR::name)
#elif defined(__x86_64__)
#define OARLOCK_FOR_ISA(isa, name) \
  ((isa) == Isa::kAvx512 ? N_AVX3::name : (isa) == Isa::kAvx2 ? N_AVX2::name : N_SCALAR::name)
#else
#define OARLOCK_FOR_ISA(isa, name) (static_cast<void>(isa), N_SCALAR::name)
#endif
