#include "backends/cpu/integer/byte_loops.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/byte_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/store-inl.h"
#include "backends/cpu/integer/byte_tiles-inl.h"
#include "backends/cpu/integer/partial_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// Four vectors of floats make one of codes.
constexpr int64_t kCodeLanes = 4 * kLanes;
// Adding this to a small float rounds it to nearest even.
constexpr float kRounder = 0x1.8p23F;

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
using CodeTag = hn::Repartition<uint8_t, IntTag>;

// Each lane plus `shift`, saturated to uint8. x86 packs within each 128 bits, which mixes them up.
HWY_INLINE hn::Vec<CodeTag> PackShifted(const Int32s (&x)[4], int16_t shift) {
  const hn::Repartition<int16_t, IntTag> tag;
  using Words = hn::Vec<decltype(tag)>;
  const Words by = hn::Set(tag, shift);
#if HWY_TARGET == HWY_AVX3
  HWY_ALIGN static constexpr int32_t kOrder[] = {0, 4, 8,  12, 1, 5, 9,  13,
                                                 2, 6, 10, 14, 3, 7, 11, 15};
  const Words low = hn::SaturatedAdd(Words{_mm512_packs_epi32(x[0].raw, x[1].raw)}, by);
  const Words high = hn::SaturatedAdd(Words{_mm512_packs_epi32(x[2].raw, x[3].raw)}, by);
  const Int32s mixed{_mm512_packus_epi16(low.raw, high.raw)};
#else
  HWY_ALIGN static constexpr int32_t kOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
  const Words low = hn::SaturatedAdd(Words{_mm256_packs_epi32(x[0].raw, x[1].raw)}, by);
  const Words high = hn::SaturatedAdd(Words{_mm256_packs_epi32(x[2].raw, x[3].raw)}, by);
  const Int32s mixed{_mm256_packus_epi16(low.raw, high.raw)};
#endif
  return hn::BitCast(CodeTag(), hn::TableLookupLanes(mixed, hn::SetTableIndices(kInts, kOrder)));
}

// To nearest even. NaN, and whatever int32 cannot hold, gives its least value.
HWY_INLINE Int32s NearestOrLeast(Floats x) {
#if HWY_TARGET == HWY_AVX3
  return Int32s{_mm512_cvtps_epi32(x.raw)};
#else
  return Int32s{_mm256_cvtps_epi32(x.raw)};
#endif
}
#endif

class Rounder {
 public:
  HWY_INLINE explicit Rounder(const Rounding& rounding)
      : lower_(Splat(static_cast<float>(rounding.lower - rounding.zero_point))),
        upper_(Splat(static_cast<float>(rounding.upper - rounding.zero_point))),
        shift_(static_cast<int16_t>(rounding.zero_point - rounding.lower)),
        lowest_code_(static_cast<uint8_t>(rounding.lower)) {}

  // The code minus the zero point. On every target, Max() gives its second operand if the first is
  // a quiet NaN.
  HWY_INLINE Floats Centered(Floats x) const {
    return hn::Sub(hn::Add(hn::Min(hn::Max(x, lower_), upper_), Splat(kRounder)), Splat(kRounder));
  }

  // The first `count` codes, which end in the last vector. Counted from the lowest code, those of
  // both types fit an unsigned byte.
  template <int kVectors>
  HWY_INLINE void Store(const Floats (&x)[kVectors], uint8_t* codes,
                        int64_t count = kCodeLanes) const {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Saturation is the lower bound.
    Int32s steps[4];
    OARLOCK_EACH(i, 4) steps[i] = i < kVectors ? NearestOrLeast(AtMost(x[i], upper_)) : steps[0];
    const CodeTag bytes;
    StoreFirstOf(hn::Add(PackShifted(steps, shift_), hn::Set(bytes, lowest_code_)), bytes, codes,
                 count);
#else
    const hn::Rebind<uint8_t, IntTag> bytes;
    OARLOCK_EACH(i, kVectors) {
      const Int32s steps = hn::Add(hn::ConvertTo(kInts, Centered(x[i])), hn::Set(kInts, shift_));
      StoreFirstOf(hn::Add(hn::DemoteTo(bytes, steps), hn::Set(bytes, lowest_code_)), bytes,
                   codes + i * kLanes, i + 1 < kVectors ? kLanes : count - i * kLanes);
    }
#endif
  }

 private:
  Floats lower_;
  Floats upper_;
  int16_t shift_;
  uint8_t lowest_code_;
};

// The values of a strip's columns, with zeros after them and in place of absent ones.
template <class T>
HWY_INLINE void spread(PerColumn<T> values, int64_t column, int64_t columns,
                       T (&strip)[kStripColumns]) {
  const hn::Rebind<T, IntTag> tag;
  if (!values.data || !values.varies) {
    const auto all = hn::Set(tag, values.data ? *values.data : 0);
    for (int64_t i = 0; i < kStripColumns; i += kLanes) hn::StoreU(all, tag, strip + i);
  } else if (columns == kStripColumns) {
    for (int64_t i = 0; i < kStripColumns; i += kLanes)
      hn::StoreU(hn::LoadU(tag, values.data + column + i), tag, strip + i);
  } else {
    std::fill(std::copy_n(values.data + column, columns, strip), std::end(strip), 0);
  }
}

// What each column of a strip does to its sums.
class Columns {
 public:
  HWY_INLINE Columns(const SumBlock& sums, const ByteTarget& target) {
    spread(target.bias, sums.column, sums.columns, bias_);
    spread(target.scales, sums.column, sums.columns, scales_);
    spread(target.offsets, sums.column, sums.columns, offsets_);
    for (int64_t i = 0; sums.excess && i < sums.columns; i += kLanes) {
      hn::StoreU(hn::Sub(hn::LoadU(kInts, bias_ + i), hn::LoadU(kInts, sums.excess + i)), kInts,
                 bias_ + i);
    }
  }

  HWY_INLINE Int32s Biased(const int32_t* row, int64_t at) const {
    return hn::Add(hn::LoadU(kInts, row + at), hn::LoadU(kInts, bias_ + at));
  }
  HWY_INLINE Floats Scaled(const int32_t* row, int64_t at) const {
    return hn::Mul(hn::ConvertTo(kFloats, Biased(row, at)), LoadFloats(scales_ + at));
  }
  HWY_INLINE Floats Real(const int32_t* row, int64_t at) const {
    return hn::Add(Scaled(row, at), LoadFloats(offsets_ + at));
  }

 private:
  HWY_ALIGN int32_t bias_[kStripColumns];
  HWY_ALIGN float scales_[kStripColumns];
  HWY_ALIGN float offsets_[kStripColumns];
};

// By value, as stores of bytes could otherwise change them.
void finish_sums(const SumBlock sums, const Columns& columns, int32_t* to, int64_t stride) {
  for (int64_t row = 0; row < sums.rows; ++row, to += stride) {
    const int32_t* from = sums.data + row * sums.row_stride;
    int64_t at = 0;
    for (; at + kLanes <= sums.columns; at += kLanes)
      hn::StoreU(columns.Biased(from, at), kInts, to + at);
    if (at == sums.columns) continue;
    int32_t last[kLanes];
    hn::StoreU(columns.Biased(from, at), kInts, last);
    std::copy_n(last, sums.columns - at, to + at);
  }
}

// kVectors of columns from `at` on, the last perhaps in part, in the rows from `row` on.
template <int kRows, int kVectors, bool kPartial = false>
void finish_float_tiles(const SumBlock sums, const Columns& columns, const gemm::Target target,
                        int64_t at, int64_t row = 0) {
  for (; row + kRows <= sums.rows; row += kRows) {
    Floats x[kRows][kVectors];
    OARLOCK_EACH(r, kRows) OARLOCK_EACH(v, kVectors) {
      x[r][v] = columns.Scaled(sums.data + (row + r) * sums.row_stride, at + v * kLanes);
    }
    gemm::HWY_NAMESPACE::store_tile<kPartial>(x, target, row, at, sums.columns - at);
  }
  if constexpr (kRows > 1)
    finish_float_tiles<1, kVectors, kPartial>(sums, columns, target, at, row);
}

void finish_floats(const SumBlock& sums, const Columns& columns, const ByteTarget& target) {
  constexpr int kRows = HWY_TARGET == HWY_AVX3 ? 4 : 2;
  const gemm::Target floats = target.floats.from(sums.row, sums.column);
  int64_t at = 0;
  for (; at + 4 * kLanes <= sums.columns; at += 4 * kLanes)
    finish_float_tiles<kRows, 4>(sums, columns, floats, at);
  for (; at + kLanes <= sums.columns; at += kLanes)
    finish_float_tiles<kRows, 1>(sums, columns, floats, at);
  if (at < sums.columns) finish_float_tiles<kRows, 1, true>(sums, columns, floats, at);
}

// At most kCodeLanes columns, from `at` on.
template <bool kHasResidual, int kVectors = 4>
void finish_codes(const SumBlock sums, const Columns& columns, const ByteTarget& target,
                  int64_t at) {
  const int64_t count = std::min(sums.columns - at, kCodeLanes);
  if constexpr (kVectors > 1) {
    if (count <= (kVectors - 1) * kLanes)
      return finish_codes<kHasResidual, kVectors - 1>(sums, columns, target, at);
  }
  const ByteResidual residual = target.residual;
  const Rounder own(target.rounding);
  const Rounder last(kHasResidual ? residual.rounding : target.rounding);
  const hn::Rebind<uint8_t, IntTag> bytes;
  const uint8_t flip = residual.is_signed ? 0x80 : 0;
  const int64_t stride = target.row_stride;
  uint8_t* const codes = target.codes;
  for (int64_t row = 0; row < sums.rows; ++row) {
    const int32_t* from = sums.data + row * sums.row_stride;
    const int64_t start = (sums.row + row) * stride + sums.column + at;
    Floats x[kVectors];
    OARLOCK_EACH(i, kVectors) x[i] = columns.Real(from, at + i * kLanes);
    if constexpr (kHasResidual) {
      if (residual.rounds_product) {
        OARLOCK_EACH(i, kVectors) x[i] = own.Centered(x[i]);
      }
      OARLOCK_EACH(i, kVectors) {
        const uint8_t* others = residual.data + start + i * kLanes;
        const auto code = i + 1 < kVectors ? hn::LoadU(bytes, others)
                                           : LoadFirstOf(bytes, others, count - i * kLanes);
        const Int32s other = hn::Sub(hn::PromoteTo(kInts, hn::Xor(code, hn::Set(bytes, flip))),
                                     hn::Set(kInts, residual.zero_point + flip));
        x[i] = hn::Add(hn::Mul(x[i], Splat(residual.product_scale)),
                       hn::Mul(hn::ConvertTo(kFloats, other), Splat(residual.scale)));
      }
    }
    last.Store(x, codes + start, count);
  }
}

SumBlock strip_of(SumBlock sums, int64_t first) {
  sums.data += first;
  sums.column += first;
  sums.columns = std::min(sums.columns - first, kStripColumns);
  if (sums.excess) sums.excess += first;
  return sums;
}

void finish(const SumBlock& sums, const ByteTarget& target) {
  for (int64_t first = 0; first < sums.columns; first += kStripColumns) {
    const SumBlock strip = strip_of(sums, first);
    const Columns columns(strip, target);
    if (target.sums) {
      finish_sums(strip, columns, target.sums + strip.row * target.row_stride + strip.column,
                  target.row_stride);
    } else if (!target.codes) {
      finish_floats(strip, columns, target);
    } else {
      const auto finish_some = target.residual.data ? finish_codes<true> : finish_codes<false>;
      for (int64_t at = 0; at < strip.columns; at += kCodeLanes)
        finish_some(strip, columns, target, at);
    }
  }
}

void subtract_zero_points(const SumBlock& sums, const int32_t* row_sums,
                          PerColumn<int32_t> zero_points) {
  for (int64_t first = 0; first < sums.columns; first += kStripColumns) {
    const SumBlock strip = strip_of(sums, first);
    HWY_ALIGN int32_t zeros[kStripColumns];
    spread(zero_points, strip.column, strip.columns, zeros);
    for (int64_t row = 0; row < strip.rows; ++row) {
      int32_t* data = strip.data + row * strip.row_stride;
      const Int32s total = hn::Set(kInts, row_sums[row]);
      for (int64_t at = 0; at < strip.columns; at += kLanes) {
        const Int32s excess = hn::Mul(total, hn::LoadU(kInts, zeros + at));
        hn::StoreU(hn::Sub(hn::LoadU(kInts, data + at), excess), kInts, data + at);
      }
    }
  }
}

void widen_range(const float* x, int64_t count, FloatRange& range) {
  if (std::isnan(range.least)) return;
  Floats least[4];
  Floats greatest[4];
  OARLOCK_EACH(i, 4) least[i] = Splat(range.least);
  OARLOCK_EACH(i, 4) greatest[i] = Splat(range.greatest);
  // Without their signs, NaNs are the greatest integers.
  Int32s magnitude = hn::Zero(kInts);
  float last[kCodeLanes] = {};
  for (int64_t at = 0; at < count; at += kCodeLanes) {
    const float* from = x + at;
    if (count - at < kCodeLanes) {
      std::fill(std::copy(from, x + count, last), std::end(last), *from);
      from = last;
    }
    OARLOCK_EACH(i, 4) {
      const Floats values = LoadFloats(from + i * kLanes);
      least[i] = hn::Min(least[i], values);
      greatest[i] = hn::Max(greatest[i], values);
      magnitude = hn::Max(magnitude, BitsOf(hn::Abs(values)));
    }
  }
  const Floats lows = hn::Min(hn::Min(least[0], least[1]), hn::Min(least[2], least[3]));
  const bool has_nan = !hn::AllFalse(kFloats, hn::IsNaN(FromBits(magnitude)));
  range.least = has_nan ? NAN : hn::GetLane(hn::MinOfLanes(kFloats, lows));
  range.greatest =
      HorizontalMax(hn::Max(hn::Max(greatest[0], greatest[1]), hn::Max(greatest[2], greatest[3])));
}

// With the rounded reciprocal, one step of fused multiply-adds gives the correctly rounded quotient
// in a fifth of a division's time, so long as nothing overflows or underflows.
template <bool kByReciprocal>
HWY_INLINE void quantize_vectors(const float* x, float scale, float reciprocal,
                                 const Rounder& rounder, uint8_t* codes) {
  Floats quotients[4];
  OARLOCK_EACH(i, 4) {
    const Floats values = LoadFloats(x + i * kLanes);
    if constexpr (kByReciprocal) {
      const Floats near = hn::Mul(values, Splat(reciprocal));
      quotients[i] = hn::MulAdd(hn::NegMulAdd(near, Splat(scale), values), Splat(reciprocal), near);
    } else {
      quotients[i] = hn::Div(values, Splat(scale));
    }
  }
  rounder.Store(quotients, codes);
}

void quantize(const float* x, int64_t count, float scale, uint8_t zero_point, uint8_t* codes) {
  const Rounder rounder({zero_point});
  const float reciprocal = 1 / scale;
  int64_t at = 0;
  if (HWY_NATIVE_FMA && scale > 0x1p-60F && scale < 0x1p60F) {
    for (; at + kCodeLanes <= count; at += kCodeLanes)
      quantize_vectors<true>(x + at, scale, reciprocal, rounder, codes + at);
  }
  for (; at + kCodeLanes <= count; at += kCodeLanes)
    quantize_vectors<false>(x + at, scale, reciprocal, rounder, codes + at);
  if (at == count) return;
  float last[kCodeLanes] = {};
  uint8_t last_codes[kCodeLanes];
  std::copy(x + at, x + count, last);
  quantize_vectors<false>(last, scale, reciprocal, rounder, last_codes);
  std::copy_n(last_codes, count - at, codes + at);
}

constexpr ByteLoops kByteLoops{.finish = finish,
                               .subtract_zero_points = subtract_zero_points,
                               .widen_range = widen_range,
                               .quantize = quantize};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ByteLoops byte_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kByteLoops); }

}  // namespace oarlock::cpu
#endif
