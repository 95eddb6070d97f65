#include "backends/cpu/gemm/attention/running_softmax.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/attention/running_softmax.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

// Pads the row to whole vectors with -infinity, and gives its largest score. If one is NaN, the
// result does not matter.
template <bool kMasked>
HWY_INLINE float mask_row(float* scores, const float* mask, int64_t columns) {
  const auto masked = [&](int64_t i) HWY_ATTR {
    Floats x = LoadFloats(scores + i);
    if constexpr (kMasked) {
      x = hn::Add(x, LoadFloats(mask + i));
      StoreFloats(x, scores + i);
    }
    return x;
  };
  Floats even = Splat(-kInfinity);
  Floats odd = even;
  int64_t i = 0;
  for (; i + 2 * kLanes <= columns; i += 2 * kLanes) {
    even = AtLeast(even, masked(i));
    odd = AtLeast(odd, masked(i + kLanes));
  }
  for (; i < columns; i += kLanes) {
    const int64_t count = std::min(columns - i, kLanes);
    Floats x = LoadFloats(scores + i);
    if constexpr (kMasked) x = hn::Add(x, LoadFirst(mask + i, count));
    x = hn::IfThenElse(FirstLanes(count), x, Splat(-kInfinity));
    StoreFloats(x, scores + i);
    even = AtLeast(even, x);
  }
  return HorizontalMax(AtLeast(even, odd));
}

void step(float* scores, int64_t row_stride, SoftmaxRow* rows, int64_t count, int64_t columns) {
  // In two passes, so that no row waits for its own reduction.
  for (int64_t r = 0; r < count; ++r) {
    SoftmaxRow& row = rows[r];
    float* line = scores + r * row_stride;
    const float largest = std::max(row.largest, row.mask ? mask_row<true>(line, row.mask, columns)
                                                         : mask_row<false>(line, nullptr, columns));
    row.correction = row.sum == 0 || largest == row.largest
                         ? 1
                         : hn::GetLane(ExpOfNonPositive(Splat(row.largest - largest)));
    row.largest = largest;
  }
  for (int64_t r = 0; r < count; ++r) {
    SoftmaxRow& row = rows[r];
    float* line = scores + r * row_stride;
    const Floats shift = Splat(row.largest == -kInfinity ? 0 : row.largest);
    Floats sum = hn::Zero(kFloats);
    int64_t i = 0;
    for (; i + kAbreastLanes <= columns; i += kAbreastLanes) {
      const Abreast<Floats> weights = ExpOfNonPositive(each::Sub(LoadAbreast(line + i), shift));
      StoreAbreast(weights, line + i);
      sum = hn::Add(sum, SumOf(weights));
    }
    for (; i < columns; i += kLanes) {
      const Floats weight = ExpOfNonPositive(hn::Sub(LoadFloats(line + i), shift));
      StoreFloats(weight, line + i);
      sum = hn::Add(sum, weight);
    }
    row.sum = row.sum * row.correction + HorizontalSum(sum);
  }
}

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

SoftmaxStep softmax_step(Isa isa) { return OARLOCK_FOR_ISA(isa, step); }

}  // namespace oarlock::cpu::gemm
#endif
