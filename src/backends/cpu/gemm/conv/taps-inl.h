// Winograd's transform of 3 x 3 weights. Compiled once for each Highway target.
#if defined(OARLOCK_GEMM_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_GEMM_TAPS_INL_H
#undef OARLOCK_GEMM_TAPS_INL_H
#else
#define OARLOCK_GEMM_TAPS_INL_H
#endif

#include "backends/cpu/gemm/conv/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

// Multiplies three taps by G, but for the factor of each row.
HWY_INLINE void transform_taps(const Floats (&g)[3], Floats (&points)[4]) {
  const Floats outer = hn::Add(g[0], g[2]);
  points[0] = g[0];
  points[1] = hn::Add(outer, g[1]);
  points[2] = hn::Sub(outer, g[1]);
  points[3] = g[2];
}

HWY_INLINE void transform_taps(const Floats (&g)[3], Floats (&points)[6]) {
  const Floats outer1 = hn::Add(g[0], g[2]);
  const Floats outer2 = hn::MulAdd(Splat(4), g[2], g[0]);
  points[0] = g[0];
  points[1] = hn::Add(outer1, g[1]);
  points[2] = hn::Sub(outer1, g[1]);
  points[3] = hn::MulAdd(Splat(2), g[1], outer2);
  points[4] = hn::NegMulAdd(Splat(2), g[1], outer2);
  points[5] = g[2];
}

// Rows of points go in pairs that are made of the same sums: the outer ones, 1 and 2, 3 and 4.
template <int kSide>
constexpr int row_of(int pair, int which) {
  return pair == 0 ? which * (kSide - 1) : 2 * pair - 1 + which;
}

// Transforms column x of the kernels whose first taps are vector v of the strip at `taps`.
template <int kSide>
HWY_INLINE void transform_column(const float* taps, int64_t tap_stride, int64_t panel_stride, int x,
                                 int v, Floats (&points)[kSide]) {
  Floats column[3];
  OARLOCK_UNROLLED for (int y = 0; y < 3; ++y) {
    column[y] = load_strip(taps + (3 * y + x) * tap_stride, v, panel_stride);
  }
  transform_taps(column, points);
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
