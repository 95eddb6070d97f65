// Elementary functions on float32 vectors. Included once for each target: see targets.h.
//
// Each is within a few units in the last place over the whole range unless its comment says
// otherwise, and treats NaN, infinities and signed zeros as the C library does. A lane's result
// never depends on the other lanes. The polynomials are minimax fits for relative error.
// The templates take Floats or Abreast<Floats>.
#if defined(OARLOCK_SIMD_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_VECTOR_MATH_INL_H
#undef OARLOCK_SIMD_VECTOR_MATH_INL_H
#else
#define OARLOCK_SIMD_VECTOR_MATH_INL_H
#endif

#include <cmath>
#include <limits>

#include "backends/cpu/simd/abreast-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

namespace math {

// The first part has few enough bits that its product with any exponent is exact.
constexpr float kLn2High = 0.693145751953125F;
constexpr float kLn2Low = 1.42860677e-6F;
// Adding this rounds to an integer, which the sum's low bits then hold.
constexpr float kRounder = 0x1.8p23F;
constexpr float kLogOfSmallestNormal = -87.3365F;

// c0 + c1 x + c2 x^2 + ...
template <class V, class... Rest>
HWY_INLINE auto Polynomial([[maybe_unused]] V x, float c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return Splat(c0);
  } else {
    return each::MulAdd(Polynomial(x, rest...), x, Splat(c0));
  }
}

// x = n ln 2 + r, with |r| <= ln 2 / 2.
template <class V>
struct ExpParts {
  V rounded;  // n + kRounder
  V n;
  V r;
};

template <class V>
HWY_INLINE ExpParts<V> SplitForExp(V x) {
  const V rounded = each::MulAdd(x, Splat(1.44269504F), Splat(kRounder));
  const V n = each::Sub(rounded, Splat(kRounder));
  return {rounded, n, each::NegMulAdd(n, Splat(kLn2Low), each::NegMulAdd(n, Splat(kLn2High), x))};
}

// (e^r - 1 - r) / r^2
template <class V>
HWY_INLINE V ExpSeries(V r) {
  return Polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836659595F, 0.00138825062F);
}
template <class V>
HWY_INLINE V ExpNearZero(V r) {
  return each::MulAdd(each::MulAdd(ExpSeries(r), r, Splat(1)), r, Splat(1));
}
template <class V>
HWY_INLINE V Expm1NearZero(V r) {
  return each::MulAdd(ExpSeries(r), each::Mul(r, r), r);
}

namespace single {

// 2^n for -126 <= n <= 127. Only the low nine bits of n matter.
HWY_INLINE Floats PowerOfTwo(Int32s n) {
  return FromBits(hn::ShiftLeft<23>(hn::Add(n, hn::Set(kInts, 127))));
}

// v 2^n, which may be subnormal or overflow. `rounded` and n are those of ExpParts.
HWY_INLINE Floats Scale(Floats v, [[maybe_unused]] Floats rounded, [[maybe_unused]] Floats n) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, v.raw, n.raw)};
#else
  const Int32s half = hn::ShiftRight<1>(BitsOf(rounded));
  return hn::Mul(hn::Mul(v, PowerOfTwo(half)), PowerOfTwo(hn::Sub(BitsOf(rounded), half)));
#endif
}

// v 2^n, or zero in the lanes of `flush`, which include all that have n < -126.
HWY_INLINE Floats ScaleOrFlush(Floats v, [[maybe_unused]] Floats rounded, [[maybe_unused]] Floats n,
                               Flags flush) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(hn::Not(flush).raw, v.raw, n.raw)};
#else
  return hn::IfThenZeroElse(flush, hn::Mul(v, PowerOfTwo(BitsOf(rounded))));
#endif
}

}  // namespace single

OARLOCK_FOR_EACH_VECTOR(PowerOfTwo, single::PowerOfTwo)
OARLOCK_FOR_EACH_VECTOR(Scale, single::Scale)
OARLOCK_FOR_EACH_VECTOR(ScaleOrFlush, single::ScaleOrFlush)

// x = 2^exponent mantissa, with the mantissa in [sqrt(1/2), sqrt(2)). For finite x > 0.
struct LogParts {
  Floats exponent;
  Floats mantissa;
};

HWY_INLINE LogParts SplitForLog(Floats x) {
  const Flags subnormal = hn::Lt(x, Splat(std::numeric_limits<float>::min()));
  const Int32s bits = BitsOf(hn::IfThenElse(subnormal, hn::Mul(x, Splat(0x1p24F)), x));
  const Int32s exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(kInts, 0x3F3504F3)));
  return {hn::Sub(hn::ConvertTo(kFloats, exponent), hn::IfThenElseZero(subnormal, Splat(24))),
          FromBits(hn::Sub(bits, hn::ShiftLeft<23>(exponent)))};
}

// The chance that a standard normal variable exceeds a >= 0: e^(-a^2 / 2) times a rational
// function. Zero where the exponential is subnormal.
template <class V>
HWY_INLINE V NormalTail(V unbounded) {
  const V a = each::AtMost(unbounded, Splat(13.5F));
  const V ratio = each::Div(
      Polynomial(a, 0.5F, 0.43615368F, 0.181651324F, 0.0400999002F, 0.0040372666F),
      Polynomial(a, 1, 1.67019224F, 1.19591904F, 0.465289712F, 0.100522757F, 0.0101197883F));
  // The exponential would magnify the rounding of a^2, so the reduction uses the exact square.
  const V half = each::Mul(a, Splat(-0.5F));
  const V power = each::Mul(half, a);
  const ExpParts<V> parts = SplitForExp(power);
  const V whole = each::Mul(parts.n, Splat(kLn2High));
#if HWY_NATIVE_FMA
  const V rest = each::MulSub(half, a, whole);
#else
  const V high = each::FromBits(each::And(each::BitsOf(a), hn::Set(kInts, ~0xFFF)));
  const V rest = each::MulAdd(each::Mul(each::Sub(a, high), Splat(-0.5F)), each::Add(a, high),
                              each::MulSub(each::Mul(high, Splat(-0.5F)), high, whole));
#endif
  const V r = each::NegMulAdd(parts.n, Splat(kLn2Low), rest);
  return ScaleOrFlush(each::Mul(ExpNearZero(r), ratio), parts.rounded, parts.n,
                      each::Lt(power, Splat(kLogOfSmallestNormal)));
}

// Replaces the lanes of `result` in `which` by a scalar function of x and y.
HWY_NOINLINE inline Floats PatchLanes(Floats result, Flags which, Floats x, Floats y,
                                      float (*function)(float, float)) {
  float results[kLanes];
  float marks[kLanes];
  float xs[kLanes];
  float ys[kLanes];
  StoreFloats(result, results);
  StoreFloats(hn::IfThenElseZero(which, Splat(1)), marks);
  StoreFloats(x, xs);
  StoreFloats(y, ys);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (marks[i] != 0) results[i] = function(xs[i], ys[i]);
  }
  return LoadFloats(results);
}

inline float scalar_sin(float x, float /*unused*/) { return std::sin(x); }
inline float scalar_cos(float x, float /*unused*/) { return std::cos(x); }
inline float scalar_pow(float x, float y) { return std::pow(x, y); }

// sin(x - n pi) (-1)^k for x >= 0, where `rounded` is k + kRounder and n is near x / pi.
// Beyond 2^20, and without fused multiply-adds, three parts of pi are too few: `exact` takes over.
HWY_INLINE Floats ReducedSine(Floats x, Floats n, Floats rounded, float (*exact)(float, float)) {
  Floats r = hn::NegMulAdd(n, Splat(0x1.921fb6p+1F), x);
  r = hn::NegMulAdd(n, Splat(-0x1.777a5cp-24F), r);
  r = hn::NegMulAdd(n, Splat(-0x1.ee59dap-49F), r);
  const Floats z = hn::Mul(r, r);
  const Floats series = Polynomial(z, -0.166666672F, 0.00833332911F, -0.000198405716F,
                                   2.75112779e-06F, -2.36581119e-08F);
  const Floats sine =
      hn::Xor(hn::MulAdd(series, hn::Mul(z, r), r), FromBits(hn::ShiftLeft<31>(BitsOf(rounded))));
  const Flags far = hn::Gt(x, Splat(HWY_NATIVE_FMA ? 0x1p20F : 0));
  return HWY_LIKELY(hn::AllFalse(kFloats, far)) ? sine : PatchLanes(sine, far, x, x, exact);
}

}  // namespace math

template <class V>
HWY_INLINE V Exp(V x) {
  const math::ExpParts<V> parts =
      math::SplitForExp(each::AtMost(each::AtLeast(x, Splat(-104.5F)), Splat(89)));
  return math::Scale(math::ExpNearZero(parts.r), parts.rounded, parts.n);
}

// The quicker form for a softmax: x <= 0 or NaN. Gives zero instead of a subnormal number, which
// would slow down every product that it enters.
template <class V>
HWY_INLINE V ExpOfNonPositive(V x) {
  const math::ExpParts<V> parts = math::SplitForExp(x);
  return math::ScaleOrFlush(math::ExpNearZero(parts.r), parts.rounded, parts.n,
                            each::Lt(x, Splat(math::kLogOfSmallestNormal)));
}

HWY_INLINE Floats Expm1(Floats x) {
  const math::ExpParts<Floats> parts = math::SplitForExp(AtMost(AtLeast(x, Splat(-20)), Splat(89)));
  // Half of 2^n, because n reaches 128.
  const Floats scale = math::PowerOfTwo(hn::Sub(BitsOf(parts.rounded), hn::Set(kInts, 1)));
  const Floats half = hn::MulAdd(math::Expm1NearZero(parts.r), scale, hn::Sub(scale, Splat(0.5F)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), Splat(0x1p-25F)), x, hn::Add(half, half));
}

HWY_INLINE Floats Log(Floats x) {
  const math::LogParts parts = math::SplitForLog(x);
  const Floats f = hn::Sub(parts.mantissa, Splat(1));
  const Floats series =
      math::Polynomial(f, -0.5F, 0.333333313F, -0.250008225F, 0.200012356F, -0.166233003F,
                       0.142015055F, -0.131605074F, 0.127636448F, -0.0763628483F);
  const Floats low =
      hn::MulAdd(series, hn::Mul(f, f), hn::Mul(parts.exponent, Splat(math::kLn2Low)));
  Floats result = hn::MulAdd(parts.exponent, Splat(math::kLn2High), hn::Add(f, low));
  result = hn::IfThenElse(hn::Lt(x, Splat(kInfinity)), result, x);
  result = hn::IfThenElse(hn::Lt(x, Splat(0)), hn::NaN(kFloats), result);
  return hn::IfThenElse(hn::Eq(x, Splat(0)), Splat(-kInfinity), result);
}

HWY_INLINE Floats Log1p(Floats x) {
  const Floats sum = hn::Add(x, Splat(1));
  const Floats lost = hn::Div(hn::Sub(x, hn::Sub(sum, Splat(1))), sum);
  const Floats result = hn::Add(Log(sum), hn::IfThenZeroElse(hn::IsNaN(lost), lost));
  return hn::IfThenElse(hn::Eq(sum, Splat(1)), x, result);
}

template <class V>
HWY_INLINE V Tanh(V x) {
  const V a = each::AtMost(each::Abs(x), Splat(10));
  const math::ExpParts<V> parts = math::SplitForExp(each::Add(a, a));
  const V scale = math::PowerOfTwo(each::BitsOf(parts.rounded));
  const V expm1 = each::MulAdd(math::Expm1NearZero(parts.r), scale, each::Sub(scale, Splat(1)));
  return each::CopySign(each::Div(expm1, each::Add(expm1, Splat(2))), x);
}

template <class V>
HWY_INLINE V Sigmoid(V x) {
  const math::ExpParts<V> parts =
      math::SplitForExp(each::AtLeast(each::Or(x, Splat(-0.0F)), Splat(-104.5F)));
  const V small = math::Scale(math::ExpNearZero(parts.r), parts.rounded, parts.n);
  return each::Div(each::IfThenElse(each::Lt(x, Splat(0)), small, Splat(1)),
                   each::Add(small, Splat(1)));
}

template <class V>
HWY_INLINE V Silu(V x) {
  return each::Mul(x, Sigmoid(x));
}

HWY_INLINE Floats Softplus(Floats x) {
  return hn::Add(AtLeast(x, Splat(0)), Log1p(Exp(hn::Neg(hn::Abs(x)))));
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats a = hn::Abs(x);
  const Floats series =
      math::Polynomial(hn::Mul(a, a), 0.128379166F, -0.37612626F, 0.112835854F, -0.026853811F,
                       0.00518832775F, -0.000801019312F, 7.85385928e-05F);
  const Floats tail = math::NormalTail(hn::Mul(AtMost(a, Splat(5)), Splat(1.41421356F)));
  return hn::CopySign(hn::IfThenElse(hn::Lt(a, Splat(1)), hn::MulAdd(series, a, a),
                                     hn::NegMulAdd(tail, Splat(2), Splat(1))),
                      x);
}

// Gives zero where the result would be subnormal, below -13.2.
template <class V>
HWY_INLINE V Gelu(V x) {
  const V tail = math::NormalTail(each::Abs(x));
  return each::Mul(x, each::IfThenElse(each::Lt(x, Splat(0)), tail, each::Sub(Splat(1), tail)));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel. In the negative tail the exponential
// magnifies the rounding of u, as it does any change of x.
template <class V>
HWY_INLINE V GeluTanh(V x) {
  return each::Mul(
      x, Sigmoid(each::Mul(x, math::Polynomial(each::Mul(x, x), 1.59576912F, 0.0713548163F))));
}

HWY_INLINE Floats Sin(Floats x) {
  const Floats a = hn::Abs(x);
  const Floats rounded = hn::MulAdd(a, Splat(0.318309886F), Splat(math::kRounder));
  const Floats n = hn::Sub(rounded, Splat(math::kRounder));
  return hn::Xor(math::ReducedSine(a, n, rounded, math::scalar_sin), hn::Xor(a, x));
}

HWY_INLINE Floats Cos(Floats x) {
  const Floats a = hn::Abs(x);
  const Floats rounded =
      hn::Add(hn::MulAdd(a, Splat(0.318309886F), Splat(0.5F)), Splat(math::kRounder));
  const Floats n = hn::Sub(hn::Sub(rounded, Splat(math::kRounder)), Splat(0.5F));
  const Floats cosine = math::ReducedSine(a, n, rounded, math::scalar_cos);
  return hn::IfThenElse(hn::Eq(a, Splat(0)), Splat(1), cosine);
}

HWY_INLINE Floats Sign(Floats x) {
  const Floats sign = hn::IfThenZeroElse(hn::Eq(x, Splat(0)), hn::CopySign(Splat(1), x));
  return hn::IfThenElse(hn::IsNaN(x), x, sign);
}

HWY_INLINE Floats Atan(Floats x) {
  const Floats a = hn::Abs(x);
  const Flags steep = hn::Gt(a, Splat(1));
  const Floats r = hn::IfThenElse(steep, hn::Div(Splat(1), a), a);
  const Floats z = hn::Mul(r, r);
  const Floats series =
      math::Polynomial(z, -0.333331525F, 0.199937731F, -0.142110541F, 0.106659979F, -0.0755220056F,
                       0.0432116948F, -0.0163678247F, 0.00292066648F);
  const Floats angle = hn::MulAdd(series, hn::Mul(z, r), r);
  return hn::CopySign(hn::IfThenElse(steep, hn::Sub(Splat(1.57079633F), angle), angle), x);
}

// e^(y log |x|), with the logarithm and the product kept as sums of two floats.
HWY_INLINE Floats Pow(Floats x, Floats y) {
  const Floats a = hn::Abs(x);
  const auto [exponent, m] = math::SplitForLog(a);
  // log m = 2 atanh(s), where s = (m - 1) / (m + 1).
  const Floats above = hn::Sub(m, Splat(1));
  const Floats below = hn::Add(m, Splat(1));
  const Floats below_low = hn::Sub(m, hn::Sub(below, Splat(1)));
  const Floats twice_inverse = hn::Div(Splat(2), below);
  const Floats s2 = hn::Mul(above, twice_inverse);
  const Floats s = hn::Mul(s2, Splat(0.5F));
  const Floats s2_low =
      hn::Mul(hn::NegMulAdd(s, below_low, hn::NegMulAdd(s, below, above)), twice_inverse);
  const Floats z = hn::Mul(s, s);
  const Floats series = math::Polynomial(z, 1.0F / 3, 1.0F / 5, 1.0F / 7, 1.0F / 9, 1.0F / 11);
  const Floats tail = hn::MulAdd(hn::MulAdd(series, s2, s2_low), z, s2_low);
  const Floats whole = hn::Mul(exponent, Splat(math::kLn2High));
  const Floats head = hn::Add(whole, s2);
  const Floats rest =
      hn::Add(hn::Add(hn::Sub(whole, head), s2), hn::MulAdd(exponent, Splat(math::kLn2Low), tail));
  const Floats log = hn::Add(head, rest);
  const Floats log_low = hn::Sub(rest, hn::Sub(log, head));

  const Floats power = hn::Mul(y, log);
  const Floats power_low = hn::MulAdd(y, log_low, hn::MulSub(y, log, power));
  math::ExpParts parts = math::SplitForExp(AtMost(AtLeast(power, Splat(-105)), Splat(90)));
  parts.r = hn::Add(parts.r, hn::IfThenElseZero(hn::Lt(hn::Abs(power), Splat(105)), power_low));
  Floats result = math::Scale(math::ExpNearZero(parts.r), parts.rounded, parts.n);

  const Floats of_zero = hn::IfThenElseZero(hn::Lt(y, Splat(0)), Splat(kInfinity));
  result = hn::IfThenElse(hn::Eq(a, Splat(0)), of_zero, result);
  const Floats half = hn::Mul(y, Splat(0.5F));
  const Flags integer = hn::Eq(hn::Floor(y), y);
  const Flags odd = hn::AndNot(hn::Eq(hn::Floor(half), half), integer);
  result = hn::Or(result, hn::IfThenElseZero(odd, hn::Xor(a, x)));
  result = hn::IfThenElse(hn::AndNot(integer, hn::Lt(x, Splat(0))), hn::NaN(kFloats), result);
  result = hn::IfThenElse(hn::Eq(y, Splat(0)), Splat(1), result);

  const Floats limit = Splat(HWY_NATIVE_FMA ? kInfinity : 0);
  const Flags special = hn::Not(hn::And(hn::Lt(a, limit), hn::Lt(hn::Abs(y), limit)));
  if (HWY_LIKELY(hn::AllFalse(kFloats, special))) return result;
  return math::PatchLanes(result, special, x, y, math::scalar_pow);
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
