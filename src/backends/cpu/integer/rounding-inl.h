// Rounds floats to 8-bit codes. Included once for each target.
#if defined(OARLOCK_INTEGER_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_INTEGER_ROUNDING_INL_H
#undef OARLOCK_INTEGER_ROUNDING_INL_H
#else
#define OARLOCK_INTEGER_ROUNDING_INL_H
#endif

#include "backends/cpu/integer/byte_operands.h"
#include "backends/cpu/integer/byte_tiles-inl.h"
#include "backends/cpu/integer/partial_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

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

// codes = rounding(x / scale), except that NaN gives the code 0.
class Quantizer {
 public:
  HWY_INLINE Quantizer(float scale, const Rounding& rounding)
      : rounder_(rounding),
        scale_(scale),
        reciprocal_(1 / scale),
        nan_quotient_(static_cast<float>(-rounding.zero_point)) {}

  HWY_INLINE void Run(const float* x, int64_t count, uint8_t* codes) const {
    if (HWY_NATIVE_FMA && scale_ > 0x1p-60F && scale_ < 0x1p60F) return Run<true>(x, count, codes);
    Run<false>(x, count, codes);
  }

 private:
  // With the rounded reciprocal, one step of fused multiply-adds gives the correctly rounded
  // quotient, in a fraction of a division's time. What underflows on the way rounds to 0 anyway,
  // and the only overflow left gives NaN, which a Rounder takes for the lowest code.
  template <bool kByReciprocal>
  HWY_INLINE Floats Quotient(Floats x) const {
    const Floats scale = Splat(scale_);
    if constexpr (!kByReciprocal) {
      x = hn::Div(x, scale);
      return hn::IfThenElse(hn::IsNaN(x), Splat(nan_quotient_), x);
    }
    const Floats bounded = AtMost(x, Splat(512 * scale_));
    const Floats near = hn::Mul(bounded, Splat(reciprocal_));
    const Floats exact = hn::MulAdd(hn::NegMulAdd(near, scale, bounded), Splat(reciprocal_), near);
    return hn::IfThenElse(hn::IsNaN(x), Splat(nan_quotient_), exact);
  }

  template <bool kByReciprocal>
  HWY_INLINE void Run(const float* x, int64_t count, uint8_t* codes) const {
    int64_t at = 0;
    for (; at + kCodeLanes <= count; at += kCodeLanes) {
      Floats quotients[4];
      OARLOCK_EACH(i, 4) quotients[i] = Quotient<kByReciprocal>(LoadFloats(x + at + i * kLanes));
      rounder_.Store(quotients, codes + at);
    }
    for (; at < count; at += kLanes) {
      const int64_t some = HWY_MIN(count - at, kLanes);
      const Floats quotients[] = {Quotient<kByReciprocal>(LoadFirst(x + at, some))};
      rounder_.Store(quotients, codes + at, some);
    }
  }

  Rounder rounder_;
  float scale_;
  float reciprocal_;
  float nan_quotient_;
};

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
