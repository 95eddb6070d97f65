#include "backends/cpu/gemm/attention/attention_loops.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#include "base/math.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/attention/attention_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/store-inl.h"
#include "backends/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

constexpr bool kHas32Registers = kLanes == 16 || HWY_ARCH_ARM_A64;
constexpr int kTileSums = kHas32Registers ? 24 : 12;
constexpr int kStripVectors = kHas32Registers ? 4 : 3;
constexpr int kMostTileRows = 8;

// From this far below the largest score on, a weight is zero.
constexpr float kWeightless = 88;

#if HWY_TARGET == HWY_AVX3
// x - floor(x), and y 2^floor(x). Together they give 0 for -infinity.
HWY_INLINE Floats FractionOf(Floats x) {
  return Floats{_mm512_maskz_reduce_ps(0xFFFF, x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
}
HWY_INLINE Floats ScaleByFloor(Floats y, Floats x) {
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, y.raw, x.raw)};
}
OARLOCK_FOR_EACH_VECTOR(Fractions, FractionOf)
OARLOCK_FOR_EACH_VECTOR(ScaleByFloors, ScaleByFloor)
#else
HWY_INLINE Floats ShiftToExponent(Floats x) { return FromBits(hn::ShiftLeft<23>(BitsOf(x))); }
OARLOCK_FOR_EACH_VECTOR(LowBitsAsExponent, ShiftToExponent)
#endif

// e^-gap for gap >= 0 or NaN, as 2^n 2^r. It is shorter than ExpOfNonPositive(), since the error
// that grows with the gap is nothing beside the largest weight, which is 1.
template <class V>
HWY_INLINE V WeightOf(V gap) {
#if HWY_TARGET == HWY_AVX3
  const V power = each::Mul(gap, Splat(-1.44269504F));
  return ScaleByFloors(math::Polynomial(Fractions(power), 1, 0.693151295F, 0.240164444F,
                                        0.0557999164F, 0.00901702791F, 0.00186713121F),
                       power);
#else
  const V x = each::AtMost(gap, Splat(kWeightless));
  const Floats rounder = Splat(math::kRounder + 127);
  const V rounded = each::MulAdd(x, Splat(-1.44269504F), rounder);
  const V r = each::MulAdd(x, Splat(-1.44269504F), each::Sub(rounder, rounded));
  return each::Mul(math::Polynomial(r, 1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F,
                                    0.00132647273F),
                   LowBitsAsExponent(rounded));
#endif
}

// Adds the outer product of element `at` of the rows and a row of a strip.
template <int kRows, int kVectors>
HWY_INLINE void add_outer_product(Floats (&sums)[kRows][kVectors], const float* (&rows)[kRows],
                                  int64_t at, const float* row) {
  Floats right[kVectors];
  OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) right[v] = LoadFloats(row + v * kLanes);
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
    const Floats left = Splat(rows[r][at]);
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], left, right[v]);
  }
}

// sums += left right, where `right` belongs to a strip.
template <int kRows, int kVectors>
HWY_INLINE void add_products(Floats (&sums)[kRows][kVectors], const Matrix left, const float* right,
                             int64_t depth, Wanted& wanted) {
  constexpr int64_t kColumns = kVectors * kLanes;
  Wanted::Run run = wanted.current;
  if (run.steps == 0 && wanted.taken < wanted.count) run = wanted.runs[wanted.taken++];
  const float* rows[kRows];
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = left.from(r, 0).data;
  int64_t at = 0;
  const float* const end = right + depth * kColumns;
  for (const float* whole = end - depth % 4 * kColumns; right != whole;) {
    if (run.steps != 0) {
      __builtin_prefetch(reinterpret_cast<const void*>(run.address), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(run.address + Wanted::kBytes / 2), 0, 2);
      run.address += run.stride;
      --run.steps;
    }
    OARLOCK_UNROLLED for (int i = 0; i < 4; ++i) {
      add_outer_product(sums, rows, at + i * left.column_stride, right + i * kColumns);
    }
    at += 4 * left.column_stride;
    // Otherwise GCC keeps an address for each element of the four columns, and spills them.
    asm("" : "+r"(at));
    right += 4 * kColumns;
  }
  wanted.current = run;
  for (; right != end; at += left.column_stride, right += kColumns) {
    add_outer_product(sums, rows, at, right);
  }
}

// What is left after tiles of `rows` rows goes to tiles of this many.
constexpr int fewer_rows(int rows) { return static_cast<int>(std::bit_floor(rows - 1U)); }

// Finds the scores of the keys from `key` on, and raises `largest` to them.
template <int kRows, int kVectors>
HWY_NOINLINE void score(const QueryStrip& strip, const KeyBlock& block, int64_t key,
                        float* largest) {
  constexpr int64_t kColumns = kVectors * kLanes;
  for (; key + kRows <= block.count; key += kRows) {
    Floats sums[kRows][kVectors];
    clear_tile(sums);
    add_products(sums, {block.keys.data + key * block.keys.row_stride, block.keys.row_stride, 1},
                 strip.queries, block.depth, *block.wanted);
    float* scores = block.scores + key * kColumns;
    if (block.visible) {
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
          const Floats visible = LoadFloats(block.visible + (key + r) * kColumns + v * kLanes);
          sums[r][v] = hn::IfThenZeroElse(hn::Eq(visible, hn::Zero(kFloats)), sums[r][v]);
        }
      }
    }
    if (block.has_mask) add_tile<false>(sums, scores, kColumns, kLanes);
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      Floats top = LoadFloats(largest + v * kLanes);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        StoreFloats(sums[r][v], scores + r * kColumns + v * kLanes);
        top = hn::Max(top, sums[r][v]);
      }
      StoreFloats(top, largest + v * kLanes);
    }
  }
  if constexpr (kRows > 1) {
    if (key < block.count) score<fewer_rows(kRows), kVectors>(strip, block, key, largest);
  }
}

// Turns one vector of each row of scores into weights, and gives their sum.
HWY_NOINLINE Floats weigh_scores(float* scores, int64_t count, int64_t stride, Floats largest) {
  Floats sum = hn::Zero(kFloats);
  for (; count >= 4; count -= 4, scores += 4 * stride) {
    const Abreast<Floats> weights =
        WeightOf(each::Sub(largest, Abreast<Floats>(LoadFloats(scores), LoadFloats(scores + stride),
                                                    LoadFloats(scores + 2 * stride),
                                                    LoadFloats(scores + 3 * stride))));
    StoreFloats(weights.a, scores);
    StoreFloats(weights.b, scores + stride);
    StoreFloats(weights.c, scores + 2 * stride);
    StoreFloats(weights.d, scores + 3 * stride);
    sum = hn::Add(sum, SumOf(weights));
  }
  for (; count > 0; --count, scores += stride) {
    const Floats weight = WeightOf(hn::Sub(largest, LoadFloats(scores)));
    StoreFloats(weight, scores);
    sum = hn::Add(sum, weight);
  }
  return sum;
}

// Multiplies the sums from row `element` on with `decay`, and adds the weighted values.
template <int kRows, int kVectors>
HWY_NOINLINE void add_values(const QueryStrip& strip, const KeyBlock& block, int64_t element,
                             const float* decay) {
  constexpr int64_t kColumns = kVectors * kLanes;
  for (; element + kRows <= block.width; element += kRows) {
    Floats sums[kRows][kVectors];
    clear_tile(sums);
    add_products(sums, {block.values.data + element, 1, block.values.row_stride}, block.scores,
                 block.count, *block.wanted);
    float* target = strip.sums + element * kColumns;
    if (!block.is_first) {
      OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats factor = LoadFloats(decay + v * kLanes);
        OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
          add_product(sums[r][v], LoadFloats(target + r * kColumns + v * kLanes), factor);
        }
      }
    }
    store_tile(sums, Target{target, kColumns}, 0, 0);
  }
  if constexpr (kRows > 1) {
    if (element < block.width)
      add_values<fewer_rows(kRows), kVectors>(strip, block, element, decay);
  }
}

template <int kVectors = kStripVectors>
void attend(const QueryStrip& strip, const KeyBlock& block) {
  constexpr int64_t kColumns = kVectors * kLanes;
  if constexpr (kVectors > 1) {
    if (strip.lanes < kColumns) return attend<kVectors - 1>(strip, block);
  }
  constexpr int kRows = std::min(kTileSums / kVectors, kMostTileRows);
  HWY_ALIGN float largest[kColumns];
  HWY_ALIGN float decay[kColumns];
  for (int64_t i = 0; i < kColumns; i += kLanes)
    StoreFloats(LoadFloats(strip.largest + i), largest + i);
  score<kRows, kVectors>(strip, block, 0, largest);
  for (int64_t i = 0; i < kColumns; i += kLanes) {
    const Floats top = LoadFloats(largest + i);
    const Floats factor = WeightOf(hn::Sub(top, LoadFloats(strip.largest + i)));
    const Floats added = weigh_scores(block.scores + i, block.count, kColumns, top);
    StoreFloats(hn::MulAdd(LoadFloats(strip.total + i), factor, added), strip.total + i);
    StoreFloats(top, strip.largest + i);
    StoreFloats(factor, decay + i);
  }
  add_values<kRows, kVectors>(strip, block, 0, decay);
}

int64_t count_needed(const QueryStrip& strip, const KeyBlock& block, int64_t queries, float bound) {
  int64_t needed = block.is_first ? 1 : 0;
  for (int64_t i = 0; i < queries; i += kLanes) {
    // The largest score will be at least about this.
    const Floats floor = block.is_first ? hn::Sub(LoadFloats(block.scores + i), Splat(bound))
                                        : LoadFloats(strip.largest + i);
    // With room for rounding, both of a product and of its sum with a huge mask.
    const Floats margin =
        hn::MulAdd(hn::Abs(floor), Splat(0x1p-20F), Splat(2 * bound + kWeightless));
    const Floats limit = hn::Sub(floor, margin);
    const Flags exists = FirstLanes(std::min(queries - i, kLanes));
    const auto is_needed = [&](int64_t key) HWY_ATTR {
      const Flags hidden = hn::Lt(LoadFloats(block.scores + key * strip.lanes + i), limit);
      return !hn::AllFalse(kFloats, hn::AndNot(hidden, exists));
    };
    int64_t count = block.count;
    while (count > needed && !is_needed(count - 1)) --count;
    needed = count;
  }
  return needed;
}

float norm(const Matrix& x, int64_t rows, int64_t columns) {
  Floats total = hn::Zero(kFloats);
  for (int64_t row = 0; row < rows; ++row) {
    const float* line = x.data + row * x.row_stride;
    Floats sum = hn::Zero(kFloats);
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Floats v =
          i + kLanes <= columns ? LoadFloats(line + i) : LoadFirst(line + i, columns - i);
      sum = hn::MulAdd(v, v, sum);
    }
    total = hn::Add(total, sum);
  }
  return std::sqrt(HorizontalSum(total));
}

void scale_sums(const QueryStrip& strip, int64_t width, const float* factors) {
  const int64_t lanes = strip.lanes;
  for (int64_t i = 0; i < lanes; i += kLanes) {
    const Floats factor = LoadFloats(factors + i);
    float* sums = strip.sums + i;
    for (int64_t row = 0; row < width; ++row, sums += lanes)
      StoreFloats(hn::Mul(LoadFloats(sums), factor), sums);
  }
}

constexpr AttentionLoops kLoops{kLanes, kStripVectors, attend<>, count_needed, norm, scale_sums};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

void Wanted::add(const Matrix& x, int64_t rows, int64_t columns) {
  if (x.column_stride != 1) {
    if (x.row_stride == 1) add(x.transposed(), columns, rows);
    return;
  }
  constexpr int64_t kSize = sizeof(float);
  const auto start = reinterpret_cast<uintptr_t>(x.data);
  const auto append = [&](const Run& run) {
    if (count < std::ssize(runs)) runs[count++] = run;
  };
  if (x.row_stride == columns)
    return append({start, kBytes, ceil_div(rows * columns * kSize, kBytes)});
  for (int64_t offset = 0; offset < columns * kSize; offset += kBytes)
    append({start + offset, x.row_stride * kSize, rows});
}

AttentionLoops attention_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kLoops); }

}  // namespace oarlock::cpu::gemm
#endif
