// What Winograd's transforms of patches and of lines share. Compiled once for each Highway target.
#if defined(OARLOCK_GEMM_POINTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_GEMM_POINTS_INL_H
#undef OARLOCK_GEMM_POINTS_INL_H
#else
#define OARLOCK_GEMM_POINTS_INL_H
#endif

#include "backends/cpu/gemm/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

// Multiplies by Winograd's B^T for the points 0, 1, -1, (2, -2,) infinity, in place.
HWY_INLINE void transform_input(Floats (&d)[4]) {
  const Floats d1 = d[1];
  d[0] = hn::Sub(d[0], d[2]);
  d[1] = hn::Add(d1, d[2]);
  d[2] = hn::Sub(d[2], d1);
  d[3] = hn::Sub(d1, d[3]);
}

HWY_INLINE void transform_input(Floats (&d)[6]) {
  const Floats two = Splat(2);
  const Floats four = Splat(4);
  const Floats even1 = hn::NegMulAdd(four, d[2], d[4]);
  const Floats odd1 = hn::NegMulAdd(four, d[1], d[3]);
  const Floats even2 = hn::Sub(d[4], d[2]);
  const Floats odd2 = hn::Sub(d[3], d[1]);
  d[0] = hn::MulAdd(four, hn::Sub(d[0], d[2]), even2);
  d[5] = hn::NegMulAdd(four, odd2, hn::Sub(d[5], d[3]));
  d[1] = hn::Add(even1, odd1);
  d[2] = hn::Sub(even1, odd1);
  d[3] = hn::MulAdd(two, odd2, even2);
  d[4] = hn::NegMulAdd(two, odd2, even2);
}

// Stores `width` <= kWidth pixels in every `row_step`-th row of c, for `count` channels.
template <int kWidth>
HWY_INLINE void store_pixels(const Floats* line, int64_t width, const Target& c, int64_t row,
                             int64_t row_step, int64_t channel, int64_t count) {
  if (width == kWidth && count == kLanes) {
    Floats pixels[kWidth][1];
    OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) pixels[x][0] = line[x];
    store_tile(pixels, c, row, channel, kLanes, row_step);
  } else {
    HWY_ALIGN float spilled[kWidth * kLanes];
    OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) StoreFloats(line[x], spilled + x * kLanes);
    for (int64_t x = 0; x < width; ++x) {
      Floats pixel[1][1] = {{LoadFloats(spilled + x * kLanes)}};
      store_tile<true>(pixel, c, row + x * row_step, channel, count);
    }
  }
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
