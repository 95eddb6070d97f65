// The time goes into waiting for memory, of which a core gets much more through several streams
// than through one. So the quarters of the history are read abreast.
#include "backends/cpu/gemm/attention/history_loops.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#include "base/math.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/attention/history_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

constexpr int kStreams = 4;
constexpr int64_t kAheadRows = 3;

HWY_INLINE void fetch_ahead(const History& history, const float* row) {
  for (int64_t k = 0; k < history.width; k += kPanel) {
    prefetch_line(row, kAheadRows * history.rows.row_stride + k);
  }
}

template <bool kPartial>
HWY_INLINE void add_scores(Floats (&sums)[kStreams], const float* query,
                           const float* (&keys)[kStreams], int64_t k, int64_t count) {
  const Floats x = LoadPart<kPartial>(query + k, count);
  OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) {
    sums[s] = hn::MulAdd(x, LoadPart<kPartial>(keys[s] + k, count), sums[s]);
  }
}

void score(const float* const* queries, int64_t rows, const History& keys, float scale,
           float* scores, int64_t score_stride) {
  const int64_t quarter = ceil_div(keys.count, kStreams);
  for (int64_t first = 0; first < quarter; ++first) {
    // A stream that has run out repeats the last key.
    int64_t index[kStreams];
    const float* key[kStreams];
    OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) {
      index[s] = std::min(first + s * quarter, keys.count - 1);
      key[s] = keys.rows.from(index[s], 0).data;
      fetch_ahead(keys, key[s]);
    }
    for (int64_t row = 0; row < rows; ++row) {
      Floats sums[kStreams];
      OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) sums[s] = hn::Zero(kFloats);
      int64_t k = 0;
      for (; k + kLanes <= keys.width; k += kLanes)
        add_scores<false>(sums, queries[row], key, k, 0);
      if (k < keys.width) add_scores<true>(sums, queries[row], key, k, keys.width - k);
      OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) {
        scores[row * score_stride + index[s]] = HorizontalSum(sums[s]) * scale;
      }
    }
  }
}

template <bool kPartial, int kCount>
HWY_INLINE void add_values(float* sums, const Floats (&weights)[kCount],
                           const float* (&values)[kCount], int64_t k, int64_t count) {
  Floats sum = LoadFloats(sums + k);
  OARLOCK_UNROLLED for (int s = 0; s < kCount; ++s) {
    sum = hn::MulAdd(weights[s], LoadPart<kPartial>(values[s] + k, count), sum);
  }
  StoreFloats(sum, sums + k);
}

// Adds kCount values, `step` apart from `first` on.
template <int kCount>
HWY_INLINE void weigh_abreast(const Matrix& weights, int64_t rows, const History& values,
                              int64_t first, int64_t step, float* sums, int64_t sum_stride) {
  const int64_t width = values.width;
  const float* value[kCount];
  OARLOCK_UNROLLED for (int s = 0; s < kCount; ++s) {
    value[s] = values.rows.from(first + s * step, 0).data;
    fetch_ahead(values, value[s]);
  }
  for (int64_t row = 0; row < rows; ++row, sums += sum_stride) {
    Floats weight[kCount];
    OARLOCK_UNROLLED for (int s = 0; s < kCount; ++s) {
      weight[s] = Splat(weights.data[row * weights.row_stride + first + s * step]);
    }
    int64_t k = 0;
    for (; k + kLanes <= width; k += kLanes) add_values<false>(sums, weight, value, k, 0);
    if (k < width) add_values<true>(sums, weight, value, k, width - k);
  }
}

void weigh(const Matrix& weights, int64_t rows, const History& values, float* sums,
           int64_t sum_stride) {
  std::fill_n(sums, rows * sum_stride, 0.0F);
  const int64_t quarter = values.count / kStreams;
  for (int64_t first = 0; first < quarter; ++first) {
    weigh_abreast<kStreams>(weights, rows, values, first, quarter, sums, sum_stride);
  }
  for (int64_t last = kStreams * quarter; last < values.count; ++last) {
    weigh_abreast<1>(weights, rows, values, last, 0, sums, sum_stride);
  }
}

void add_scaled(const float* source, float factor, bool accumulates, float* target, int64_t count) {
  for (int64_t k = 0; k < count; k += kLanes) {
    const int64_t lanes = std::min(count - k, kLanes);
    const Floats before = accumulates ? LoadFirst(target + k, lanes) : hn::Zero(kFloats);
    StoreFirst(hn::MulAdd(LoadFirst(source + k, lanes), Splat(factor), before), target + k, lanes);
  }
}

constexpr HistoryLoops kLoops{score, weigh, add_scaled};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

HistoryLoops history_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kLoops); }

}  // namespace oarlock::cpu::gemm
#endif
