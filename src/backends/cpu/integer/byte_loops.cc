#include "backends/cpu/integer/byte_loops.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/byte_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/byte_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// Four vectors of floats make one of codes.
constexpr int64_t kCodeLanes = 4 * kLanes;
// Adding this to a small float rounds it to nearest even, and leaves the integer in its low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr int32_t kRounderBits = 0x4B400000;

class Rounder {
 public:
  HWY_INLINE explicit Rounder(const Rounding& rounding)
      : lower_(Splat(static_cast<float>(rounding.lower - rounding.zero_point))),
        upper_(Splat(static_cast<float>(rounding.upper - rounding.zero_point))),
        shift_(hn::Set(kInts, rounding.zero_point - rounding.lower - kRounderBits)),
        lowest_code_(static_cast<uint8_t>(rounding.lower)) {}

  // The code minus the zero point.
  HWY_INLINE Floats Centered(Floats x) const { return hn::Sub(Rounded(x), Splat(kRounder)); }

  // Counted from the lowest code, those of both types fit an unsigned byte.
  HWY_INLINE void Store(const Floats (&x)[4], uint8_t* codes) const {
    Int32s steps[4];
    OARLOCK_EACH(i, 4) steps[i] = hn::Add(BitsOf(Rounded(x[i])), shift_);
#if HWY_TARGET == HWY_AVX2
    const __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32(steps[0].raw, steps[1].raw),
                                              _mm256_packs_epi32(steps[2].raw, steps[3].raw));
    const hn::Repartition<uint8_t, IntTag> bytes;
    const hn::Vec<decltype(bytes)> ordered{
        _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
    hn::StoreU(hn::Add(ordered, hn::Set(bytes, lowest_code_)), bytes, codes);
#else
    const hn::Rebind<uint8_t, IntTag> bytes;
    OARLOCK_EACH(i, 4) {
      hn::StoreU(hn::Add(hn::DemoteTo(bytes, steps[i]), hn::Set(bytes, lowest_code_)), bytes,
                 codes + i * kLanes);
    }
#endif
  }

 private:
  // On every target, Max() gives its second operand if the first is a quiet NaN.
  HWY_INLINE Floats Rounded(Floats x) const {
    return hn::Add(hn::Min(hn::Max(x, lower_), upper_), Splat(kRounder));
  }

  Floats lower_;
  Floats upper_;
  Int32s shift_;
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

void finish_floats(const SumBlock sums, const Columns& columns, bool has_offsets) {
  for (int64_t row = 0; row < sums.rows; ++row) {
    int32_t* data = sums.data + row * sums.row_stride;
    for (int64_t at = 0; at < sums.columns; at += kLanes) {
      const Floats x = has_offsets ? columns.Real(data, at) : columns.Scaled(data, at);
      hn::StoreU(BitsOf(x), kInts, data + at);
    }
  }
}

template <bool kHasResidual>
void finish_codes(const SumBlock sums, const Columns& columns, const ByteTarget& target) {
  const ByteResidual residual = target.residual;
  const Rounder own(target.rounding);
  const Rounder last(kHasResidual ? residual.rounding : target.rounding);
  const hn::Rebind<uint8_t, IntTag> bytes;
  const uint8_t flip = residual.is_signed ? 0x80 : 0;
  const int64_t stride = target.row_stride;
  uint8_t* const codes = target.codes;
  uint8_t partial[kCodeLanes] = {};
  for (int64_t row = 0; row < sums.rows; ++row) {
    const int32_t* from = sums.data + row * sums.row_stride;
    const int64_t start = (sums.row + row) * stride + sums.column;
    for (int64_t at = 0; at < sums.columns; at += kCodeLanes) {
      const int64_t count = sums.columns - at;
      Floats x[4];
      OARLOCK_EACH(i, 4) x[i] = columns.Real(from, at + i * kLanes);
      if constexpr (kHasResidual) {
        const uint8_t* others = residual.data + start + at;
        if (count < kCodeLanes) others = std::copy_n(others, count, partial) - count;
        OARLOCK_EACH(i, 4) {
          const auto code = hn::Xor(hn::LoadU(bytes, others + i * kLanes), hn::Set(bytes, flip));
          const Int32s other =
              hn::Sub(hn::PromoteTo(kInts, code), hn::Set(kInts, residual.zero_point + flip));
          if (residual.rounds_product) x[i] = own.Centered(x[i]);
          x[i] = hn::Add(hn::Mul(x[i], Splat(residual.product_scale)),
                         hn::Mul(hn::ConvertTo(kFloats, other), Splat(residual.scale)));
        }
      }
      last.Store(x, count < kCodeLanes ? partial : codes + start + at);
      if (count < kCodeLanes) std::copy_n(partial, count, codes + start + at);
    }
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
      finish_floats(strip, columns, target.offsets.data != nullptr);
    } else if (target.residual.data) {
      finish_codes<true>(strip, columns, target);
    } else {
      finish_codes<false>(strip, columns, target);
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

int32_t sum_bytes(const uint8_t* bytes, int64_t count, uint8_t flip) {
  const hn::ScalableTag<uint8_t> tag;
  const hn::ScalableTag<uint64_t> wide;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto sums = hn::Zero(wide);
  int64_t k = 0;
  for (; k + lanes <= count; k += lanes)
    sums = hn::Add(sums, hn::SumsOf8(hn::Xor(hn::LoadU(tag, bytes + k), hn::Set(tag, flip))));
  uint64_t sum = hn::GetLane(hn::SumOfLanes(wide, sums));
  for (; k < count; ++k) sum += bytes[k] ^ flip;
  return static_cast<int32_t>(sum);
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

void quantize(const float* x, int64_t count, float scale, const Rounding& rounding,
              uint8_t* codes) {
  const Rounder rounder(rounding);
  const int64_t whole = count / kCodeLanes * kCodeLanes;
  Floats scaled[4];
  for (int64_t at = 0; at < whole; at += kCodeLanes) {
    OARLOCK_EACH(i, 4) scaled[i] = hn::Div(LoadFloats(x + at + i * kLanes), Splat(scale));
    rounder.Store(scaled, codes + at);
  }
  if (whole == count) return;
  float last[kCodeLanes] = {};
  uint8_t last_codes[kCodeLanes];
  std::copy(x + whole, x + count, last);
  OARLOCK_EACH(i, 4) scaled[i] = hn::Div(LoadFloats(last + i * kLanes), Splat(scale));
  rounder.Store(scaled, last_codes);
  std::copy_n(last_codes, count - whole, codes + whole);
}

constexpr ByteLoops kByteLoops{.finish = finish,
                               .subtract_zero_points = subtract_zero_points,
                               .sum_bytes = sum_bytes,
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
