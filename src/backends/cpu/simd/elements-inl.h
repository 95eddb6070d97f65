// Elements of the types up to 32 bits wide, as the lanes of vectors. Included once for each target.
//
// Every float type is held as Floats, every integer type as Int32s, and bool as Flags. Storing
// rounds a float to nearest even and wraps an integer.
#if defined(OARLOCK_SIMD_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_ELEMENTS_INL_H
#undef OARLOCK_SIMD_ELEMENTS_INL_H
#else
#define OARLOCK_SIMD_ELEMENTS_INL_H
#endif

#include <type_traits>

#include "backends/cpu/simd/vector-inl.h"
#include "base/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

// The C++ type that an element is moved as.
template <DType kType>
using Stored = std::conditional_t<
    kType == DType::kFloat32 || kType == DType::kInt32, float,
    std::conditional_t<kType == DType::kBool || kType == DType::kUInt8 || kType == DType::kInt8,
                       uint8_t, uint16_t>>;

template <class T>
using LaneTag = hn::Rebind<T, FloatTag>;

template <bool kPartial, class T>
HWY_INLINE auto LoadStored(const T* from, [[maybe_unused]] int64_t count) {
  if constexpr (!kPartial) {
    return hn::LoadU(LaneTag<T>(), from);
  } else if constexpr (std::is_same_v<T, float>) {
    return LoadFirst(from, count);
  } else {
#if HWY_TARGET == HWY_AVX3
    return hn::MaskedLoad(hn::FirstN(LaneTag<T>(), count), LaneTag<T>(), from);
#else
    T lanes[kLanes] = {};
    std::memcpy(lanes, from, count * sizeof(T));
    return hn::LoadU(LaneTag<T>(), lanes);
#endif
  }
}

template <bool kPartial, class V, class T>
HWY_INLINE void StoreStored(V v, T* to, [[maybe_unused]] int64_t count) {
  if constexpr (!kPartial) {
    hn::StoreU(v, LaneTag<T>(), to);
  } else if constexpr (std::is_same_v<T, float>) {
    StoreFirst(v, to, count);
  } else {
#if HWY_TARGET == HWY_AVX3
    hn::BlendedStore(v, hn::FirstN(LaneTag<T>(), count), LaneTag<T>(), to);
#else
    T lanes[kLanes];
    hn::StoreU(v, LaneTag<T>(), lanes);
    std::memcpy(to, lanes, count * sizeof(T));
#endif
  }
}

// Highway's one-lane float16 conversions neither round nor know infinity.
#if HWY_TARGET != HWY_SCALAR
using HalfTag = LaneTag<hwy::float16_t>;
HWY_INLINE Floats FromFloat16(hn::Vec<LaneTag<uint16_t>> v) {
  return hn::PromoteTo(kFloats, hn::BitCast(HalfTag(), v));
}
HWY_INLINE auto ToFloat16(Floats v) {
  return hn::BitCast(LaneTag<uint16_t>(), hn::DemoteTo(HalfTag(), v));
}
#endif

template <DType kType, class V>
HWY_INLINE auto Widen(V v) {
  if constexpr (kType == DType::kFloat32) {
    return v;
  } else if constexpr (kType == DType::kInt32) {
    return BitsOf(v);
#if HWY_TARGET != HWY_SCALAR
  } else if constexpr (kType == DType::kFloat16) {
    return FromFloat16(v);
#endif
  } else if constexpr (kType == DType::kBFloat16) {
    return FromBits(hn::ShiftLeft<16>(hn::PromoteTo(kInts, v)));
  } else if constexpr (kType == DType::kBool) {
    return hn::RebindMask(kFloats, hn::Gt(hn::PromoteTo(kInts, v), hn::Zero(kInts)));
  } else if constexpr (kType == DType::kInt8 || kType == DType::kInt16) {
    return hn::PromoteTo(kInts, hn::BitCast(LaneTag<std::make_signed_t<Stored<kType>>>(), v));
  } else {
    return hn::PromoteTo(kInts, v);
  }
}

template <DType kType, class V>
HWY_INLINE auto Narrow(V v) {
  using T = Stored<kType>;
  if constexpr (std::is_same_v<T, float>) {
    return hn::BitCast(kFloats, v);
#if HWY_TARGET != HWY_SCALAR
  } else if constexpr (kType == DType::kFloat16) {
    return ToFloat16(v);
#endif
  } else if constexpr (kType == DType::kBFloat16) {
    const Int32s bits = BitsOf(v);
    const Int32s odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kInts, 1));
    const Int32s rounded = hn::Add(bits, hn::Add(odd, hn::Set(kInts, 0x7FFF)));
    const Int32s nan = BitsOf(hn::CopySign(FromBits(hn::Set(kInts, 0x7FC00000)), v));
    const Int32s result = hn::IfThenElse(hn::RebindMask(kInts, hn::IsNaN(v)), nan, rounded);
    return hn::DemoteTo(LaneTag<T>(), hn::And(hn::ShiftRight<16>(result), hn::Set(kInts, 0xFFFF)));
  } else if constexpr (kType == DType::kBool) {
    return hn::DemoteTo(LaneTag<T>(),
                        hn::IfThenElseZero(hn::RebindMask(kInts, v), hn::Set(kInts, 1)));
  } else {
    return hn::DemoteTo(LaneTag<T>(), hn::And(v, hn::Set(kInts, sizeof(T) == 1 ? 0xFF : 0xFFFF)));
  }
}

// The low 32 bits of what load_as_int() gives.
HWY_INLINE Int32s WrapToInt(Floats v) {
  Floats low = hn::NegMulAdd(hn::Round(hn::Mul(v, Splat(0x1p-32F))), Splat(0x1p32F), v);
  low = hn::IfThenElse(hn::Eq(low, Splat(0x1p31F)), Splat(-0x1p31F), low);
  low = hn::IfThenElseZero(hn::Gt(v, Splat(-0x1p63F)), low);
  return hn::ConvertTo(kInts, hn::IfThenElse(hn::Ge(v, Splat(0x1p63F)), Splat(-1), low));
}

// Between the ways in which lanes are held.
template <class To, class From>
HWY_INLINE To Convert(From v) {
  if constexpr (std::is_same_v<To, From>) {
    return v;
  } else if constexpr (std::is_same_v<From, Flags>) {
    const hn::DFromV<To> tag;
    return hn::IfThenElseZero(hn::RebindMask(tag, v), hn::Set(tag, 1));
  } else if constexpr (std::is_same_v<To, Flags>) {
    return hn::RebindMask(kFloats, hn::Not(hn::Eq(v, hn::Zero(hn::DFromV<From>()))));
  } else if constexpr (std::is_same_v<To, Floats>) {
    return hn::ConvertTo(kFloats, v);
  } else {
    return WrapToInt(v);
  }
}

template <DType kType>
using Held = decltype(Widen<kType>(hn::Zero(LaneTag<Stored<kType>>())));

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
