// Only the columns of the kernels are transformed ahead, into the first-level cache. A tile holds
// half a row of points for a few patches, and finishes the transform in registers.
#include "backends/cpu/gemm/conv/few_patches.h"

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/conv/few_patches.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/conv/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

constexpr int kSide = 6;
constexpr int kHalf = kSide / 2;
constexpr int kGroup = FewPatches::kGroup;
constexpr int64_t kSlice = FewPatches::kSlice;

// The next weights: a run for each tap of each panel. A pair of rows fetches a third of the runs.
struct Runs {
  HWY_INLINE void fetch() {
    prefetch_panels<3 * kStrip / kPanel>(at, stride);
    at += step;
  }

  uintptr_t at;
  int64_t stride;
  int64_t step;
};

// One pair of rows, as [2, kSlice, 3, kVectors] vectors.
template <int kVectors, int kPair>
HWY_INLINE void transform_columns(const PointProducts& p, const float* taps, float* target) {
  const int64_t tap_stride = p.tap_stride;
  const int64_t panel_stride = p.weights.panel_stride;
  for (const float* end = taps + p.depth * kPanel; taps != end; taps += kPanel) {
    OARLOCK_UNROLLED for (int x = 0; x < 3; ++x) {
      OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v, target += kLanes) {
        Floats points[kSide];
        transform_column(taps, tap_stride, panel_stride, x, v, points);
        StoreFloats(points[row_of<kSide>(kPair, 0)], target);
        StoreFloats(points[row_of<kSide>(kPair, 1)], target + kSlice * 3 * kVectors * kLanes);
      }
    }
  }
}

// Keeps GCC from loading a vector again for each use.
HWY_INLINE Floats load_once(const float* from) {
  Floats vector = LoadFloats(from);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("" : "+v"(vector.raw));
#endif
  return vector;
}

template <int kVectors>
HWY_INLINE void add_point(Floats (&sums)[kGroup][kVectors], const float* inputs,
                          const Floats (&weights)[kVectors]) {
  OARLOCK_UNROLLED for (int r = 0; r < kGroup; ++r) {
    const Floats input = Splat(inputs[r * kSlice]);
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], input, weights[v]);
  }
}

// The outer point is a tap itself. It goes first, which leaves registers for the other two.
template <int kFirst, int kVectors>
HWY_INLINE void add_channel(Floats (&sums)[kHalf][kGroup][kVectors], const float* row,
                            const float* (&inputs)[kHalf], int k) {
  constexpr int kOuter = kFirst == 0 ? 0 : 2;
  constexpr int kInner = kFirst == 0 ? 1 : 0;
  const auto tap = [&](int x, int v) { return row + ((k * 3 + x) * kVectors + v) * kLanes; };
  Floats outer[kVectors];
  OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) outer[v] = load_once(tap(kOuter, v));
  add_point(sums[kOuter], inputs[kOuter] + k, outer);
  Floats plus[kVectors];
  Floats minus[kVectors];
  OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Floats other = LoadFloats(tap(2 - kOuter, v));
    const Floats even =
        kFirst == 0 ? hn::Add(outer[v], other) : hn::MulAdd(outer[v], Splat(4), other);
    const Floats middle = load_once(tap(1, v));
    const Floats odd = kFirst == 0 ? middle : hn::Add(middle, middle);
    plus[v] = hn::Add(even, odd);
    minus[v] = hn::Sub(even, odd);
  }
  add_point(sums[kInner], inputs[kInner] + k, plus);
  add_point(sums[kInner + 1], inputs[kInner + 1] + k, minus);
}

// The points of a row from kFirst on, for a group of patches.
template <int kFirst, int kVectors>
HWY_NOINLINE void multiply_tile(const PointProducts& p, const float* row, const float* first_input,
                                float* products, Runs& next_weights) {
  Floats sums[kHalf][kGroup][kVectors];
  const float* inputs[kHalf];
  OARLOCK_UNROLLED for (int i = 0; i < kHalf; ++i) {
    clear_tile(sums[i]);
    inputs[i] = first_input + (kFirst + i) * p.input_stride;
  }
  const auto advance = [&](int count) {
    row += count * 3 * kVectors * kLanes;
    OARLOCK_UNROLLED for (int i = 0; i < kHalf; ++i) inputs[i] += count;
  };
  Runs next = next_weights;
  for (int64_t rounds = p.depth / 4; rounds > 0; --rounds, advance(4)) {
    next.fetch();
    OARLOCK_UNROLLED for (int k = 0; k < 4; ++k) add_channel<kFirst>(sums, row, inputs, k);
  }
  for (int64_t rest = p.depth % 4; rest > 0; --rest, advance(1)) {
    add_channel<kFirst>(sums, row, inputs, 0);
  }
  next_weights.at = next.at;
  OARLOCK_UNROLLED for (int i = 0; i < kHalf; ++i) {
    store_tile(sums[i], Target{products + (kFirst + i) * p.product_stride, kStrip, p.accumulate}, 0,
               0);
  }
}

template <int kFirst, int kVectors>
HWY_INLINE void multiply_half(const PointProducts& p, const float* row, const float* inputs,
                              float* products, Runs& next) {
  for (int64_t patch = 0; patch < p.patches; patch += kGroup) {
    multiply_tile<kFirst, kVectors>(p, row, inputs + patch * kSlice, products + patch * kStrip,
                                    next);
  }
}

template <int kVectors, int kPair>
HWY_INLINE void multiply_pair(const PointProducts& p) {
  constexpr int64_t kColumns = kVectors * kLanes;
  constexpr int64_t kRowFloats = kSlice * 3 * kColumns;
  const int64_t tiles = 4 * ceil_div(p.patches, kGroup) * ceil_div(p.columns, kColumns);
  Runs next{Stream(p.next_weights, kPair * 3 * kStrip / kPanel * p.tap_stride, 0).at, p.tap_stride,
            ceil_div(4 * kPanel * sizeof(float), tiles)};
  for (int64_t column = 0; column < p.columns; column += kColumns) {
    transform_columns<kVectors, kPair>(
        p, p.weights.from(0, column / kPanel * kPanel).data + column % kPanel, p.point_weights);
    for (int which = 0; which < 2; ++which) {
      const int point = row_of<kSide>(kPair, which) * kSide;
      const float* row = p.point_weights + which * kRowFloats;
      const float* inputs = p.inputs.data + point * p.input_stride;
      float* products = p.products + point * p.product_stride + column;
      multiply_half<0, kVectors>(p, row, inputs, products, next);
      multiply_half<kHalf, kVectors>(p, row, inputs, products, next);
    }
  }
}

template <int kVectors>
void multiply_few(const PointProducts& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= kLanes) return multiply_few<1>(p);
  }
  multiply_pair<kVectors, 0>(p);
  multiply_pair<kVectors, 1>(p);
  multiply_pair<kVectors, 2>(p);
}

constexpr MultiplyPoints kMultiply = multiply_few<kSums / (kHalf * kGroup)>;

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

MultiplyPoints few_patch_products(Isa isa) { return OARLOCK_FOR_ISA(isa, kMultiply); }

}  // namespace oarlock::cpu::gemm
#endif
