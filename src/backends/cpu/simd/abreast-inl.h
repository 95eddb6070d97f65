// Several vectors that go through each operation together. Included once for each target.
//
// An exponential is one chain of dependent operations, longer than a processor looks ahead, so a
// loop over single vectors leaves most units idle. The functions in `each` take vectors, or Abreast
// values, or a mixture in which a lone vector stands for all: one formula then serves both.
#if defined(OARLOCK_SIMD_ABREAST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_ABREAST_INL_H
#undef OARLOCK_SIMD_ABREAST_INL_H
#else
#define OARLOCK_SIMD_ABREAST_INL_H
#endif

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

template <class V>
struct Abreast {
  HWY_INLINE Abreast(V a, V b, V c, V d) : a(a), b(b), c(c), d(d) {}
  // Spelled out, because g++ copies so large a struct through memory, 16 bytes at a time.
  // NOLINTNEXTLINE(modernize-use-equals-default)
  HWY_INLINE Abreast(const Abreast& other) : a(other.a), b(other.b), c(other.c), d(other.d) {}
  Abreast& operator=(const Abreast& other) = delete;

  V a, b, c, d;
};

constexpr int64_t kAbreastLanes = 4 * kLanes;

template <class V>
constexpr bool kIsAbreast = false;
template <class V>
constexpr bool kIsAbreast<Abreast<V>> = true;

template <class V>
HWY_INLINE Abreast<V> ToAbreast(V v) {
  return {v, v, v, v};
}
template <class V>
HWY_INLINE Abreast<V> ToAbreast(Abreast<V> v) {
  return v;
}

HWY_INLINE Abreast<Floats> LoadAbreast(const float* from) {
  return {LoadFloats(from), LoadFloats(from + kLanes), LoadFloats(from + 2 * kLanes),
          LoadFloats(from + 3 * kLanes)};
}
HWY_INLINE void StoreAbreast(Abreast<Floats> v, float* to) {
  StoreFloats(v.a, to);
  StoreFloats(v.b, to + kLanes);
  StoreFloats(v.c, to + 2 * kLanes);
  StoreFloats(v.d, to + 3 * kLanes);
}
HWY_INLINE Floats SumOf(Abreast<Floats> v) { return hn::Add(hn::Add(v.a, v.b), hn::Add(v.c, v.d)); }

#undef OARLOCK_FOR_EACH_VECTOR
// Defines `name` as `function` of each vector.
#define OARLOCK_FOR_EACH_VECTOR(name, function)                                                  \
  template <class... V>                                                                          \
  HWY_INLINE auto name(V... v) {                                                                 \
    if constexpr ((kIsAbreast<V> || ...)) {                                                      \
      return Abreast<decltype(function(ToAbreast(v).a...))>{                                     \
          function(ToAbreast(v).a...), function(ToAbreast(v).b...), function(ToAbreast(v).c...), \
          function(ToAbreast(v).d...)};                                                          \
    } else {                                                                                     \
      return function(v...);                                                                     \
    }                                                                                            \
  }

namespace each {

OARLOCK_FOR_EACH_VECTOR(Abs, hn::Abs)
OARLOCK_FOR_EACH_VECTOR(Add, hn::Add)
OARLOCK_FOR_EACH_VECTOR(And, hn::And)
OARLOCK_FOR_EACH_VECTOR(AtLeast, HWY_NAMESPACE::AtLeast)
OARLOCK_FOR_EACH_VECTOR(AtMost, HWY_NAMESPACE::AtMost)
OARLOCK_FOR_EACH_VECTOR(BitsOf, HWY_NAMESPACE::BitsOf)
OARLOCK_FOR_EACH_VECTOR(CopySign, hn::CopySign)
OARLOCK_FOR_EACH_VECTOR(Div, hn::Div)
OARLOCK_FOR_EACH_VECTOR(FromBits, HWY_NAMESPACE::FromBits)
OARLOCK_FOR_EACH_VECTOR(IfThenElse, hn::IfThenElse)
OARLOCK_FOR_EACH_VECTOR(Lt, hn::Lt)
OARLOCK_FOR_EACH_VECTOR(Mul, hn::Mul)
OARLOCK_FOR_EACH_VECTOR(MulAdd, hn::MulAdd)
OARLOCK_FOR_EACH_VECTOR(MulSub, hn::MulSub)
OARLOCK_FOR_EACH_VECTOR(NegMulAdd, hn::NegMulAdd)
OARLOCK_FOR_EACH_VECTOR(Or, hn::Or)
OARLOCK_FOR_EACH_VECTOR(Sub, hn::Sub)

}  // namespace each
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
