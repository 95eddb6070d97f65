#include "backends/cpu/simd/normalize_loops.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/normalize_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// A running sum takes this many terms before it is added to a longer one.
constexpr int64_t kSumTerms = 128;

// Each phase of a row waits for a horizontal reduction of the one before. Short rows go through a
// phase in groups, so that the waits overlap.
constexpr int64_t kGroupRows = 8;
int64_t group_rows(int64_t columns) {
  return columns <= 512 ? kGroupRows : columns <= 1024 ? 4 : 1;
}

float row_max(const float* x, int64_t length) {
  Floats a = Splat(-kInfinity);
  Floats b = a;
  int64_t i = 0;
  for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
    a = hn::Max(a, LoadFloats(x + i));
    b = hn::Max(b, LoadFloats(x + i + kLanes));
  }
  for (; i < length; i += kLanes)
    a = hn::Max(a, LoadFirstOr(a, x + i, std::min(kLanes, length - i)));
  return HorizontalMax(hn::Max(a, b));
}

// Sets y to e^(x - top) and gives the sum. NaN in x, or an infinite top, makes the sum NaN.
float exponentiate_row(const float* x, int64_t length, float top, float* y) {
  const Floats shift = Splat(top);
  const int64_t tail = length % kLanes;
  Floats total = Splat(0);
  int64_t i = 0;
  while (i < length - tail) {
    Floats sum = Splat(0);
    const int64_t end = std::min(length - tail, i + kSumTerms * kLanes);
    for (; i + kAbreastLanes <= end; i += kAbreastLanes) {
      const Abreast<Floats> powers = ExpOfNonPositive(each::Sub(LoadAbreast(x + i), shift));
      StoreAbreast(powers, y + i);
      sum = hn::Add(sum, SumOf(powers));
    }
    for (; i < end; i += kLanes) {
      const Floats power = ExpOfNonPositive(hn::Sub(LoadFloats(x + i), shift));
      StoreFloats(power, y + i);
      sum = hn::Add(sum, power);
    }
    total = hn::Add(total, sum);
  }
  if (tail > 0) {
    const Floats power = ExpOfNonPositive(hn::Sub(LoadFirstOr(shift, x + i, tail), shift));
    StoreFirst(power, y + i, tail);
    total = hn::Add(total, hn::IfThenElseZero(FirstLanes(tail), power));
  }
  return HorizontalSum(total);
}

// A sum of e^(x - top) for a logarithm. The maxima are counted apart, since adding their terms
// would round away the smallest ones, which are all that a confident row's logarithm consists of.
struct LogSum {
  HWY_INLINE LogSum() : maxima(Splat(0)), others(Splat(0)), earlier(Splat(0)) {}

  HWY_INLINE void add(Floats shifted, int64_t index) {
    const auto is_maximum = hn::Eq(shifted, Splat(0));
    maxima = hn::Add(maxima, hn::IfThenElseZero(is_maximum, Splat(1)));
    others = hn::Add(others, hn::IfThenZeroElse(is_maximum, ExpOfNonPositive(shifted)));
    if (index % kSumTerms == 0) {
      earlier = hn::Add(earlier, others);
      others = Splat(0);
    }
  }
  HWY_INLINE Floats log_of_each_lane() const {
    return Log1p(hn::Add(hn::Sub(maxima, Splat(1)), hn::Add(earlier, others)));
  }
  HWY_INLINE float log_of_all() const {
    return std::log1p(HorizontalSum(maxima) - 1 + HorizontalSum(hn::Add(earlier, others)));
  }

  Floats maxima;
  Floats others;
  Floats earlier;
};

float log_sum_of_row(const float* x, int64_t length, float top) {
  LogSum sum;
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes)
    sum.add(hn::Sub(LoadFloats(x + i), Splat(top)), i / kLanes);
  if (i < length)
    sum.add(hn::Sub(LoadFirstOr(Splat(-kInfinity), x + i, length - i), Splat(top)), 0);
  return sum.log_of_all();
}

// `factor` is the logarithm of the sum, or its reciprocal.
template <bool kPartial>
HWY_INLINE void FinishSoftmax(const float* x, int64_t count, bool logarithm, Floats top,
                              Floats factor, float* y) {
  StorePart<kPartial>(logarithm ? hn::Sub(hn::Sub(LoadPart<kPartial>(x, count), top), factor)
                                : hn::Mul(LoadPart<kPartial>(y, count), factor),
                      y, count);
}

void softmax_rows(const float* input, const Extent& extent, bool logarithm, float* output) {
  const auto [rows, length, stride] = extent;
  const int64_t group = group_rows(length);
  for (int64_t first = 0; first < rows; first += group) {
    const int64_t count = std::min(group, rows - first);
    float tops[kGroupRows];
    float factors[kGroupRows];
    for (int64_t r = 0; r < count; ++r) tops[r] = row_max(input + (first + r) * stride, length);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t at = (first + r) * stride;
      factors[r] = logarithm ? log_sum_of_row(input + at, length, tops[r])
                             : 1 / exponentiate_row(input + at, length, tops[r], output + at);
    }
    for (int64_t r = 0; r < count; ++r) {
      const float* x = input + (first + r) * stride;
      float* y = output + (first + r) * stride;
      const Floats top = Splat(tops[r]);
      const Floats factor = Splat(factors[r]);
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes)
        FinishSoftmax<false>(x + i, kLanes, logarithm, top, factor, y + i);
      if (i < length) FinishSoftmax<true>(x + i, length - i, logarithm, top, factor, y + i);
    }
  }
}

template <bool kPartial>
HWY_INLINE Floats ExponentiateStrip(const float* x, const Extent strip, Floats top, float* y) {
  const auto [rows, count, stride] = strip;
  Floats total = Splat(0);
  for (int64_t r = 0; r < rows;) {
    Floats sum = Splat(0);
    for (const int64_t end = std::min(rows, r + kSumTerms); r < end; ++r) {
      const Floats power =
          ExpOfNonPositive(hn::Sub(LoadPart<kPartial>(x + r * stride, count), top));
      StorePart<kPartial>(power, y + r * stride, count);
      sum = hn::Add(sum, power);
    }
    total = hn::Add(total, sum);
  }
  return total;
}

template <bool kPartial>
HWY_INLINE Floats LogSumOfStrip(const float* x, const Extent strip, Floats top) {
  const auto [rows, count, stride] = strip;
  LogSum sum;
  for (int64_t r = 0; r < rows; ++r)
    sum.add(hn::Sub(LoadPart<kPartial>(x + r * stride, count), top), r);
  return sum.log_of_each_lane();
}

template <bool kPartial>
void softmax_strip(const float* x, const Extent strip, bool logarithm, float* y) {
  const auto [rows, count, stride] = strip;
  Floats top = Splat(-kInfinity);
  for (int64_t r = 0; r < rows; ++r) top = hn::Max(top, LoadPart<kPartial>(x + r * stride, count));
  const Floats factor = logarithm
                            ? LogSumOfStrip<kPartial>(x, strip, top)
                            : hn::Div(Splat(1), ExponentiateStrip<kPartial>(x, strip, top, y));
  for (int64_t r = 0; r < rows; ++r)
    FinishSoftmax<kPartial>(x + r * stride, count, logarithm, top, factor, y + r * stride);
}

void softmax_columns(const float* x, const Extent& extent, bool logarithm, float* y) {
  const auto [rows, columns, stride] = extent;
  int64_t c = 0;
  for (; c + kLanes <= columns; c += kLanes)
    softmax_strip<false>(x + c, {rows, kLanes, stride}, logarithm, y + c);
  if (c < columns) softmax_strip<true>(x + c, {rows, columns - c, stride}, logarithm, y + c);
}

// The sums of differences from a pivot, and of their squares.
struct Moments {
  HWY_INLINE Moments() : sum(Splat(0)), squares(Splat(0)) {}

  Floats sum;
  Floats squares;

  HWY_INLINE void add(Floats difference) {
    sum = hn::Add(sum, difference);
    squares = hn::MulAdd(difference, difference, squares);
  }
  HWY_INLINE void add(const Moments& other) {
    sum = hn::Add(sum, other.sum);
    squares = hn::Add(squares, other.squares);
  }
};

// The compiler drops whichever sum the caller does not use.
HWY_INLINE Moments MeasureRow(const float* x, int64_t length, Floats pivot) {
  Moments total;
  int64_t i = 0;
  while (i + 4 * kLanes <= length) {
    Moments parts[4];
    for (const int64_t end = std::min(length, i + 4 * kSumTerms * kLanes); i + 4 * kLanes <= end;
         i += 4 * kLanes) {
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) parts[v].add(hn::Sub(LoadFloats(x + i + v * kLanes), pivot));
    }
    parts[0].add(parts[1]);
    parts[2].add(parts[3]);
    parts[0].add(parts[2]);
    total.add(parts[0]);
  }
  for (; i + kLanes <= length; i += kLanes) total.add(hn::Sub(LoadFloats(x + i), pivot));
  if (i < length) total.add(hn::Sub(LoadFirstOr(pivot, x + i, length - i), pivot));
  return total;
}

template <bool kPartial>
HWY_INLINE void NormalizeVector(const float* x, int64_t i, int64_t count, const Standardizer& line,
                                const NormParameters& parameters, float* y) {
  Floats v = hn::MulAdd(hn::Sub(LoadPart<kPartial>(x + i, count), Splat(line.pivot)),
                        Splat(line.factor), Splat(line.offset));
  if (parameters.bias) {
    v = hn::MulAdd(v, LoadPart<kPartial>(parameters.scale + i, count),
                   LoadPart<kPartial>(parameters.bias + i, count));
  } else if (parameters.scale) {
    v = hn::Mul(v, LoadPart<kPartial>(parameters.scale + i, count));
  }
  StorePart<kPartial>(v, y + i, count);
}

void norm_rows(const float* input, const Extent& extent, const NormParameters& given,
               float* output) {
  const auto [rows, length, stride] = extent;
  const NormParameters parameters = given;
  const double share = 1 / static_cast<double>(length);
  const int64_t group = group_rows(length);
  for (int64_t first = 0; first < rows; first += group) {
    const int64_t count = std::min(group, rows - first);
    Standardizer lines[kGroupRows];
    for (int64_t r = 0; r < count; ++r) {
      const float* x = input + (first + r) * stride;
      lines[r].pivot = parameters.center ? HorizontalSum(MeasureRow(x, length, Splat(0)).sum) *
                                               static_cast<float>(share)
                                         : 0;
    }
    for (int64_t r = 0; r < count; ++r) {
      const float* x = input + (first + r) * stride;
      const Moments moments = MeasureRow(x, length, Splat(lines[r].pivot));
      const double shift = parameters.center ? HorizontalSum(moments.sum) * share : 0;
      const double variance = HorizontalSum(moments.squares) * share - shift * shift;
      lines[r] = standardizer(lines[r].pivot + shift, variance, given, x, length, 1);
    }
    for (int64_t r = 0; r < count; ++r) {
      const float* x = input + (first + r) * stride;
      float* y = output + (first + r) * stride;
      const Standardizer line = lines[r];
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes)
        NormalizeVector<false>(x, i, kLanes, line, parameters, y);
      if (i < length) NormalizeVector<true>(x, i, length - i, line, parameters, y);
    }
  }
}

// kVectors vectors of columns from `c` on, or with kPartial the first `count` lanes of one.
template <int kVectors, bool kPartial>
HWY_INLINE void MeasureStrip(const float* x, const Extent& extent, int64_t c, int64_t count,
                             bool center, const ColumnTable& table) {
  Floats pivots[kVectors];
#pragma GCC unroll 4
  for (Floats& pivot : pivots) pivot = Splat(0);
  for (int64_t r = 0; center && r < extent.rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      pivots[v] =
          hn::Add(pivots[v], LoadPart<kPartial>(x + r * extent.row_stride + c + v * kLanes, count));
    }
  }
#pragma GCC unroll 4
  for (Floats& pivot : pivots) pivot = hn::Mul(pivot, Splat(1 / static_cast<float>(extent.rows)));
  Moments moments[kVectors];
  for (int64_t r = 0; r < extent.rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      moments[v].add(hn::Sub(LoadPart<kPartial>(x + r * extent.row_stride + c + v * kLanes, count),
                             pivots[v]));
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    StorePart<kPartial>(pivots[v], table.pivots + c + v * kLanes, count);
    StorePart<kPartial>(center ? moments[v].sum : Splat(0), table.first + c + v * kLanes, count);
    StorePart<kPartial>(moments[v].squares, table.second + c + v * kLanes, count);
  }
}

void measure_columns(const float* x, const Extent& extent, bool center, const ColumnTable& table) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= extent.columns; c += 4 * kLanes)
    MeasureStrip<4, false>(x, extent, c, kLanes, center, table);
  for (; c + kLanes <= extent.columns; c += kLanes)
    MeasureStrip<1, false>(x, extent, c, kLanes, center, table);
  if (c < extent.columns) MeasureStrip<1, true>(x, extent, c, extent.columns - c, center, table);
}

template <bool kPartial>
HWY_INLINE void NormalizeColumns(const float* x, int64_t c, int64_t count, const ColumnTable& table,
                                 Floats scale, Floats bias, float* y) {
  const Floats difference =
      hn::Sub(LoadPart<kPartial>(x + c, count), LoadPart<kPartial>(table.pivots + c, count));
  const Floats v = hn::MulAdd(difference, LoadPart<kPartial>(table.first + c, count),
                              LoadPart<kPartial>(table.second + c, count));
  StorePart<kPartial>(hn::MulAdd(v, scale, bias), y + c, count);
}

void norm_columns(const float* input, const Extent& extent, const ColumnTable& given,
                  const NormParameters& parameters, float* output) {
  const auto [rows, columns, stride] = extent;
  const ColumnTable table = given;
  for (int64_t r = 0; r < rows; ++r) {
    const float* x = input + r * stride;
    float* y = output + r * stride;
    const Floats scale = Splat(parameters.scale ? parameters.scale[r] : 1);
    const Floats bias = Splat(parameters.bias ? parameters.bias[r] : -0.0F);
    int64_t c = 0;
    for (; c + kLanes <= columns; c += kLanes)
      NormalizeColumns<false>(x, c, kLanes, table, scale, bias, y);
    if (c < columns) NormalizeColumns<true>(x, c, columns - c, table, scale, bias, y);
  }
}

constexpr NormalizeLoops kLoops{softmax_rows, softmax_columns, norm_rows, measure_columns,
                                norm_columns};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

Standardizer standardizer(double mean, double variance, const NormParameters& parameters,
                          const float* x, int64_t length, int64_t stride) {
  // Beyond these bounds squares have overflowed, or underflowed enough to matter.
  if (!(variance + parameters.epsilon > 1e-30 && variance < 1e30)) [[unlikely]] {
    mean = variance = 0;
    for (int64_t i = 0; parameters.center && i < length; ++i) mean += x[i * stride];
    mean /= static_cast<double>(length);
    for (int64_t i = 0; i < length; ++i)
      variance += (x[i * stride] - mean) * (x[i * stride] - mean);
    variance /= static_cast<double>(length);
  }
  const double factor = 1 / std::sqrt(std::max(variance, 0.0) + parameters.epsilon);
  const auto pivot = static_cast<float>(mean);
  return {pivot, static_cast<float>(factor),
          pivot == mean ? -0.0F : static_cast<float>((pivot - mean) * factor)};
}

const NormalizeLoops& normalize_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kLoops); }

}  // namespace oarlock::cpu
#endif
