// Vector types, and the operations that Highway 1.0 lacks or defines differently on each target.
// Included once for each target: see targets.h. Functions on vectors are named as Highway's are.
#if defined(OARLOCK_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_VECTOR_INL_H
#undef OARLOCK_SIMD_VECTOR_INL_H
#else
#define OARLOCK_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Int32s = hn::Vec<IntTag>;
using Flags = hn::Mask<FloatTag>;

constexpr FloatTag kFloats;
constexpr IntTag kInts;
constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats LoadFloats(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void StoreFloats(Floats v, float* to) { hn::StoreU(v, kFloats, to); }
HWY_INLINE Int32s BitsOf(Floats v) { return hn::BitCast(kInts, v); }
HWY_INLINE Floats FromBits(Int32s v) { return hn::BitCast(kFloats, v); }

// These touch only the first `count` elements, for 0 <= count <= kLanes. Other lanes load as zero.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Flags FirstLanes(int64_t count) {
  return Flags{static_cast<__mmask16>((1U << count) - 1)};
}
HWY_INLINE Floats LoadFirst(const float* from, int64_t count) {
  return Floats{_mm512_maskz_loadu_ps(FirstLanes(count).raw, from)};
}
HWY_INLINE void StoreFirst(Floats v, float* to, int64_t count) {
  _mm512_mask_storeu_ps(to, FirstLanes(count).raw, v.raw);
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Flags FirstLanes(int64_t count) { return hn::FirstN(kFloats, count); }
HWY_INLINE Floats LoadFirst(const float* from, int64_t count) {
  return Floats{_mm256_maskload_ps(from, _mm256_castps_si256(FirstLanes(count).raw))};
}
// In pieces, because a masked store takes some forty micro-operations on AMD.
HWY_INLINE void StoreFirst(Floats v, float* to, int64_t count) {
  if (count == kLanes) return StoreFloats(v, to);
  __m128 rest = _mm256_castps256_ps128(v.raw);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(v.raw, 1);
    to += 4;
  }
  if (count & 2) {
    _mm_storeu_si64(to, _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
    to += 2;
  }
  if (count & 1) _mm_store_ss(to, rest);
}
#else
HWY_INLINE Flags FirstLanes(int64_t count) { return hn::FirstN(kFloats, count); }
HWY_INLINE Floats LoadFirst(const float* from, int64_t count) {
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return LoadFloats(lanes);
}
HWY_INLINE void StoreFirst(Floats v, float* to, int64_t count) {
  float lanes[kLanes];
  StoreFloats(v, lanes);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = lanes[i];
  }
}
#endif

HWY_INLINE Floats LoadFirstOr(Floats others, const float* from, int64_t count) {
  return hn::IfThenElse(FirstLanes(count), LoadFirst(from, count), others);
}

// For code that serves both whole vectors and a row's last, partial one.
template <bool kPartial>
HWY_INLINE Floats LoadPart(const float* from, int64_t count) {
  return kPartial ? LoadFirst(from, count) : LoadFloats(from);
}
template <bool kPartial>
HWY_INLINE void StorePart(Floats v, float* to, int64_t count) {
  return kPartial ? StoreFirst(v, to, count) : StoreFloats(v, to);
}

// `x`, limited by a bound that is not NaN. NaN stays NaN.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_INLINE Floats AtLeast(Floats x, Floats bound) { return hn::Max(bound, x); }
HWY_INLINE Floats AtMost(Floats x, Floats bound) { return hn::Min(bound, x); }
#else
HWY_INLINE Floats AtLeast(Floats x, Floats bound) {
  return hn::IfThenElse(hn::Gt(bound, x), bound, x);
}
HWY_INLINE Floats AtMost(Floats x, Floats bound) {
  return hn::IfThenElse(hn::Lt(bound, x), bound, x);
}
#endif

// NaN if either operand is, and `b` if they are equal.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Floats MaxOrNan(Floats a, Floats b) {
  return Floats{_mm512_mask_max_ps(a.raw, hn::Eq(a, a).raw, a.raw, b.raw)};
}
HWY_INLINE Floats MinOrNan(Floats a, Floats b) {
  return Floats{_mm512_mask_min_ps(a.raw, hn::Eq(a, a).raw, a.raw, b.raw)};
}
#else
HWY_INLINE Floats MaxOrNan(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(a), a, AtLeast(b, a));
}
HWY_INLINE Floats MinOrNan(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(a), a, AtMost(b, a));
}
#endif

HWY_INLINE float HorizontalSum(Floats v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }
// Unspecified if a lane is NaN.
HWY_INLINE float HorizontalMax(Floats v) { return hn::GetLane(hn::MaxOfLanes(kFloats, v)); }

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
