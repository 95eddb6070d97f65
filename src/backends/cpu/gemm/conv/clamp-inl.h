// How a tile of a strip begins and ends. Compiled once for each Highway target.
#if defined(OARLOCK_GEMM_CLAMP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_GEMM_CLAMP_INL_H
#undef OARLOCK_GEMM_CLAMP_INL_H
#else
#define OARLOCK_GEMM_CLAMP_INL_H
#endif

#include "backends/cpu/gemm/conv/plane_kernels.h"
#include "backends/cpu/gemm/conv/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

// The last strip may be narrow enough for half the vectors.
constexpr int kHalfVectors = kStripVectors / 2;

HWY_INLINE Floats load_up_to(const float* from, int64_t count) {
  return count >= kLanes ? LoadFloats(from) : count > 0 ? LoadFirst(from, count) : Splat(0);
}

// Starts a tile with the bias, and clamps it at the end.
template <int kVectors>
struct StripClamp {
  HWY_INLINE StripClamp(const Clamp& clamp, int64_t channels)
      : lower(clamp.lower),
        upper(clamp.upper),
        has_lower(lower != Clamp().lower),
        has_upper(upper != Clamp().upper) {
    for (int v = 0; v < kVectors; ++v) {
      const int64_t count = clamp.bias ? channels - v * kLanes : 0;
      StoreFloats(count > 0 ? load_up_to(clamp.bias + v * kLanes, count) : Splat(0),
                  bias + v * kLanes);
    }
  }

  template <int kRows>
  HWY_INLINE void start(Floats (&sums)[kRows][kVectors]) const {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = LoadFloats(bias + v * kLanes);
    }
  }

  template <int kRows>
  HWY_INLINE void finish(Floats (&sums)[kRows][kVectors]) const {
    if (has_lower) {
      const Floats bound = Splat(lower);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = AtLeast(sums[r][v], bound);
      }
    }
    if (has_upper) {
      const Floats bound = Splat(upper);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = AtMost(sums[r][v], bound);
      }
    }
  }

  HWY_ALIGN float bias[kVectors * kLanes];
  // Volatile, or they would each keep a register from the sums.
  volatile float lower;
  volatile float upper;
  bool has_lower;
  bool has_upper;
};

// Stores the first `channels` channels of each row, which reach into the second half of a whole
// strip.
template <int kRows, int kVectors>
HWY_INLINE void store_strip(Floats (&sums)[kRows][kVectors], float* output, int64_t row_stride,
                            int64_t channels) {
  constexpr int kColumns = kVectors * kLanes;
  if constexpr (HWY_TARGET == HWY_AVX3) {
    OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r, output += row_stride) {
      if constexpr (kVectors == 2) StoreFloats(sums[r][0], output);
      StoreFirst(sums[r][kVectors - 1], output + kColumns - kLanes, channels - (kColumns - kLanes));
    }
  } else if (channels == kColumns) {
    store_tile(sums, Target{output, row_stride}, 0, 0);
  } else {
    HWY_ALIGN float spilled[kRows * kColumns];
    store_tile(sums, Target{spilled, kColumns}, 0, 0);
    store_block({spilled, kColumns}, {output, row_stride}, kRows, channels);
  }
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
