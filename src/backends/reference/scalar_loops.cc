#include "backends/reference/scalar_loops.h"

#include <cmath>
#include <cstring>
#include <numbers>

#include "core/strings.h"

namespace oarlock::reference {
namespace {

using Function = ScalarLoop::Function;

template <class T, auto apply>
void unary(const void* const* operands, void* result, size_t count, const ScalarLoop&) {
  const auto* x = static_cast<const T*>(operands[0]);
  for (size_t i = 0; i < count; ++i) static_cast<T*>(result)[i] = static_cast<T>(apply(x[i]));
}

template <class T, auto apply, class Result = T>
void binary(const void* const* operands, void* result, size_t count, const ScalarLoop&) {
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = static_cast<const T*>(operands[1]);
  for (size_t i = 0; i < count; ++i) {
    static_cast<Result*>(result)[i] = static_cast<Result>(apply(a[i], b[i]));
  }
}

template <class T>
void choose(const void* const* operands, void* result, size_t count, const ScalarLoop&) {
  const auto* condition = static_cast<const uint8_t*>(operands[0]);
  for (size_t i = 0; i < count; ++i) {
    std::memmove(static_cast<T*>(result) + i,
                 static_cast<const T*>(operands[condition[i] ? 1 : 2]) + i, sizeof(T));
  }
}

void copy_bits(const void* const* operands, void* result, size_t count, const ScalarLoop& loop) {
  if (count > 0) std::memmove(result, operands[0], count * size_of(loop.to));
}

// The type in which arithmetic on T wraps instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

// clang-format off
template <class T> auto add(T a, T b) { return Wrapping<T>(a) + Wrapping<T>(b); }
template <class T> auto subtract(T a, T b) { return Wrapping<T>(a) - Wrapping<T>(b); }
template <class T> auto multiply(T a, T b) { return Wrapping<T>(a) * Wrapping<T>(b); }
template <class T> T negate(T x) { return static_cast<T>(-Wrapping<T>(x)); }
template <class T> T least(T a, T b) { return a < b || std::isnan(a) ? a : b; }
template <class T> T greatest(T a, T b) { return a > b || std::isnan(a) ? a : b; }
template <class T> bool equal(T a, T b) { return a == b; }
template <class T> bool less(T a, T b) { return a < b; }
template <class T> bool less_equal(T a, T b) { return a <= b; }
template <class T> auto bit_and(T a, T b) { return a & b; }
template <class T> auto bit_or(T a, T b) { return a | b; }
template <class T> auto bit_xor(T a, T b) { return a ^ b; }
template <class T> auto bit_not(T x) { return ~x; }
bool logical_not(uint8_t x) { return x == 0; }
bool is_nonzero(uint8_t x) { return x != 0; }
bool equal_text(StringRef a, StringRef b) { return text_of(a) == text_of(b); }
// clang-format on

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
T absolute(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::abs(x);
  return is_negative(x) ? negate(x) : x;
}

template <class T>
T sign(T x) {
  return std::isnan(x) ? x : static_cast<T>((x > 0 ? 1 : 0) - (is_negative(x) ? 1 : 0));
}

// Whether the divisor is -1, by which the lowest integer cannot be divided.
template <class T>
bool check_divisor(T divisor) {
  if (divisor == 0) fail(ErrorKind::kInput, "integer division by zero");
  return std::is_signed_v<T> && divisor == static_cast<T>(-1);
}

template <class T>
T divide(T a, T b) {
  if (std::is_integral_v<T> && check_divisor(b)) return negate(a);
  return static_cast<T>(a / b);
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return check_divisor(b) ? T{0} : static_cast<T>(a % b);
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  if (remainder == 0) return static_cast<T>(std::copysign(0.0, b));
  return is_negative(remainder) == is_negative(b) ? remainder : static_cast<T>(remainder + b);
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
    uint64_t result = 1;
    uint64_t square = Wrapping<T>(base);
    for (uint64_t bits = Wrapping<T>(exponent); bits != 0; bits >>= 1, square *= square) {
      if (bits & 1) result *= square;
    }
    return static_cast<T>(result);
  } else {
    return static_cast<T>(std::pow(double{base}, double{exponent}));
  }
}

template <class T>
uint64_t shift_left(T x, T count) {
  return Wrapping<T>(count) < 8 * sizeof(T) ? Wrapping<T>(x) << count : 0;
}

template <class T>
T shift_right(T x, T count) {
  if (Wrapping<T>(count) < 8 * sizeof(T)) return static_cast<T>(x >> count);
  return static_cast<T>(is_negative(x) ? -1 : 0);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); }
double gelu(double x) { return x * 0.5 * std::erfc(-x / std::numbers::sqrt2); }
double gelu_tanh(double x) {
  return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}
double silu(double x) { return x * sigmoid(x); }

using RealFunction = double (*)(double);

// float32 goes through double too, so that its results are as good as correctly rounded.
template <RealFunction apply>
Function real(DType type) {
  return type == DType::kFloat32 ? unary<float, apply> : unary<double, apply>;
}

Function float_function(ScalarOp op, DType type) {
  switch (op) {
    // clang-format off
    case ScalarOp::kFloor: return real<::floor>(type);
    case ScalarOp::kCeil: return real<::ceil>(type);
    case ScalarOp::kRound: return real<::nearbyint>(type);
    case ScalarOp::kSqrt: return real<::sqrt>(type);
    case ScalarOp::kExp: return real<::exp>(type);
    case ScalarOp::kLog: return real<::log>(type);
    case ScalarOp::kExpm1: return real<::expm1>(type);
    case ScalarOp::kLog1p: return real<::log1p>(type);
    case ScalarOp::kSin: return real<::sin>(type);
    case ScalarOp::kCos: return real<::cos>(type);
    case ScalarOp::kTan: return real<::tan>(type);
    case ScalarOp::kAsin: return real<::asin>(type);
    case ScalarOp::kAcos: return real<::acos>(type);
    case ScalarOp::kAtan: return real<::atan>(type);
    case ScalarOp::kSinh: return real<::sinh>(type);
    case ScalarOp::kCosh: return real<::cosh>(type);
    case ScalarOp::kTanh: return real<::tanh>(type);
    case ScalarOp::kAsinh: return real<::asinh>(type);
    case ScalarOp::kAcosh: return real<::acosh>(type);
    case ScalarOp::kAtanh: return real<::atanh>(type);
    case ScalarOp::kErf: return real<::erf>(type);
    case ScalarOp::kSigmoid: return real<sigmoid>(type);
    case ScalarOp::kSoftplus: return real<softplus>(type);
    case ScalarOp::kGelu: return real<gelu>(type);
    case ScalarOp::kGeluTanh: return real<gelu_tanh>(type);
    case ScalarOp::kSilu: return real<silu>(type);
    default: return nullptr;
      // clang-format on
  }
}

template <class T>
Function integer_function(ScalarOp op) {
  using Bits = std::make_unsigned_t<T>;
  switch (op) {
    // clang-format off
    case ScalarOp::kAnd: return binary<Bits, bit_and<Bits>>;
    case ScalarOp::kOr: return binary<Bits, bit_or<Bits>>;
    case ScalarOp::kXor: return binary<Bits, bit_xor<Bits>>;
    case ScalarOp::kNot: return unary<Bits, bit_not<Bits>>;
    case ScalarOp::kShiftLeft: return binary<Bits, shift_left<Bits>>;
    case ScalarOp::kShiftRight: return binary<T, shift_right<T>>;
    default: return nullptr;
      // clang-format on
  }
}

template <class T>
Function number_function(ScalarOp op) {
  switch (op) {
    // clang-format off
    case ScalarOp::kAdd: return binary<T, add<T>>;
    case ScalarOp::kSub: return binary<T, subtract<T>>;
    case ScalarOp::kMul: return binary<T, multiply<T>>;
    case ScalarOp::kDiv: return binary<T, divide<T>>;
    case ScalarOp::kMod: return binary<T, floored_remainder<T>>;
    case ScalarOp::kFmod: return binary<T, truncated_remainder<T>>;
    case ScalarOp::kPow: return binary<T, power<T>>;
    case ScalarOp::kMin: return binary<T, least<T>>;
    case ScalarOp::kMax: return binary<T, greatest<T>>;
    case ScalarOp::kNeg: return unary<T, negate<T>>;
    case ScalarOp::kAbs: return unary<T, absolute<T>>;
    case ScalarOp::kSign: return unary<T, sign<T>>;
    case ScalarOp::kEqual: return binary<T, equal<T>, uint8_t>;
    case ScalarOp::kLess: return binary<T, less<T>, uint8_t>;
    case ScalarOp::kLessEqual: return binary<T, less_equal<T>, uint8_t>;
    default: break;
      // clang-format on
  }
  if constexpr (std::is_integral_v<T>) return integer_function<T>(op);
  return float_function(op, dtype_of<T>());
}

Function function_for(ScalarOp op, DType operand, DType result) {
  if (op == ScalarOp::kBitcast) {
    return result == DType::kBool ? unary<uint8_t, is_nonzero> : copy_bits;
  }
  if (op == ScalarOp::kSelect) {
    return visit_width(result, []<class T>(T) -> Function { return choose<T>; });
  }
  if (operand == DType::kString) return binary<StringRef, equal_text, uint8_t>;
  if (operand == DType::kBool && op == ScalarOp::kNot) return unary<uint8_t, logical_not>;
  return visit_native(operand, [&]<class T>(T) { return number_function<T>(op); });
}

}  // namespace

ScalarLoop scalar_loop(ScalarOp op, DType operand, DType result) {
  OARLOCK_ASSERT(arity_of(op) > 0 && accepts(op, operand));
  if (op == ScalarOp::kCast || op == ScalarOp::kSaturatingCast) {
    return cast_loop(operand, result, op == ScalarOp::kSaturatingCast);
  }
  return {function_for(op, operand, result), operand, result};
}

}  // namespace oarlock::reference
