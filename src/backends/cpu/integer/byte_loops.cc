#include "backends/cpu/integer/byte_loops.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/byte_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/store-inl.h"
#include "backends/cpu/integer/byte_tiles-inl.h"
#include "backends/cpu/integer/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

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

void quantize(const float* x, int64_t count, float scale, uint8_t zero_point, uint8_t* codes) {
  Quantizer(scale, {zero_point}).Run(x, count, codes);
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
