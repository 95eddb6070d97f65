// Expression trees as types. One such type gives both the pattern that programs are matched against
// and the loop that computes it, so the two cannot disagree. Included once for each target.
#if defined(OARLOCK_SIMD_EXPRESSION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_EXPRESSION_INL_H
#undef OARLOCK_SIMD_EXPRESSION_INL_H
#else
#define OARLOCK_SIMD_EXPRESSION_INL_H
#endif

#include <algorithm>
#include <array>

#include "backends/cpu/simd/elements-inl.h"
#include "backends/cpu/simd/map_loops.h"
#include "backends/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

template <ScalarOp kOp, DType kResult, class V>
HWY_INLINE auto Apply(V a) {
  using enum ScalarOp;
  // clang-format off
  if constexpr (kOp == kCast) return Convert<Held<kResult>>(a);
  else if constexpr (kOp == kNeg) return hn::Neg(a);
  else if constexpr (kOp == kAbs) return hn::Abs(a);
  else if constexpr (kOp == kSign) return Sign(a);
  else if constexpr (kOp == kNot) return hn::Not(a);
  else if constexpr (kOp == kFloor) return hn::CopySign(hn::Floor(a), a);
  else if constexpr (kOp == kCeil) return hn::CopySign(hn::Ceil(a), a);
  else if constexpr (kOp == kRound) return hn::CopySign(hn::Round(a), a);
  else if constexpr (kOp == kSqrt) return hn::Sqrt(a);
  else if constexpr (kOp == kExp) return Exp(a);
  else if constexpr (kOp == kLog) return Log(a);
  else if constexpr (kOp == kExpm1) return Expm1(a);
  else if constexpr (kOp == kLog1p) return Log1p(a);
  else if constexpr (kOp == kSin) return Sin(a);
  else if constexpr (kOp == kCos) return Cos(a);
  else if constexpr (kOp == kAtan) return Atan(a);
  else if constexpr (kOp == kTanh) return Tanh(a);
  else if constexpr (kOp == kErf) return Erf(a);
  else if constexpr (kOp == kSigmoid) return Sigmoid(a);
  else if constexpr (kOp == kSoftplus) return Softplus(a);
  else if constexpr (kOp == kGelu) return Gelu(a);
  else if constexpr (kOp == kGeluTanh) return GeluTanh(a);
  else if constexpr (kOp == kSilu) return Silu(a);
  // clang-format on
  else {
    static_assert(kOp == kSaturatingCast && (kResult == DType::kInt8 || kResult == DType::kUInt8));
    constexpr float kLowest = kResult == DType::kInt8 ? -128 : 0;
    const Floats clamped = AtMost(AtLeast(a, Splat(kLowest)), Splat(kLowest + 255));
    return hn::ConvertTo(kInts, hn::IfThenZeroElse(hn::IsNaN(a), clamped));
  }
}

// `kBound` says that b is not NaN.
template <ScalarOp kOp, bool kBound, class V>
HWY_INLINE auto Apply(V a, V b) {
  using enum ScalarOp;
  // clang-format off
  if constexpr (kOp == kAdd) return hn::Add(a, b);
  else if constexpr (kOp == kSub) return hn::Sub(a, b);
  else if constexpr (kOp == kMul) return hn::Mul(a, b);
  else if constexpr (kOp == kDiv) return hn::Div(a, b);
  else if constexpr (kOp == kPow) return Pow(a, b);
  else if constexpr (kOp == kMin && std::is_same_v<V, Int32s>) return hn::Min(a, b);
  else if constexpr (kOp == kMax && std::is_same_v<V, Int32s>) return hn::Max(a, b);
  else if constexpr (kOp == kMin) return kBound ? hn::IfThenElse(hn::Ge(a, b), b, a) : MinOrNan(a, b);
  else if constexpr (kOp == kMax) return kBound ? hn::IfThenElse(hn::Le(a, b), b, a) : MaxOrNan(a, b);
  else if constexpr (kOp == kEqual) return hn::RebindMask(kFloats, hn::Eq(a, b));
  else if constexpr (kOp == kLess) return hn::RebindMask(kFloats, hn::Lt(a, b));
  else if constexpr (kOp == kLessEqual) return hn::Le(a, b);
  else if constexpr (kOp == kAnd) return hn::And(a, b);
  else if constexpr (kOp == kOr) return hn::Or(a, b);
  // clang-format on
  else {
    static_assert(kOp == kXor);
    return hn::Xor(a, b);
  }
}

// Room for one vector of each operand.
using Spread = float[kMaxLoopOperands][kLanes];

// An expression object walks along a row. next() gives the following vector, or its first `count`
// lanes.
template <uint8_t kIndex, DType kDType = DType::kFloat32>
struct Operand {
  using T = Stored<kDType>;
  static constexpr DType kType = kDType;
  static constexpr std::array kPattern{PatternNode{ScalarOp::kInput, kDType, kIndex}};

  // An element that is broadcast along the row is read from a vector of copies, which spares a
  // loop for each combination of scalars and vectors.
  HWY_INLINE void start(const TileOperand* operands, int64_t row, Spread& spread) {
    const TileOperand& operand = operands[kIndex];
    at = static_cast<const T*>(operand.data) + row * operand.row_stride;
    step = operand.column_stride * kLanes;
    if (step == 0) {
      T element;
      std::memcpy(&element, at, sizeof(T));
      T* copies = reinterpret_cast<T*>(spread[kIndex]);
      hn::StoreU(hn::Set(LaneTag<T>(), element), LaneTag<T>(), copies);
      at = copies;
    }
  }
  template <bool kPartial>
  HWY_INLINE auto next(int64_t count) {
    const auto lanes = LoadStored<kPartial>(at, count);
    at += step;
    return Widen<kDType>(lanes);
  }

  const T* at;
  int64_t step;
};

template <uint8_t kIndex>
struct Constant {
  static constexpr DType kType = DType::kFloat32;
  static constexpr std::array kPattern{PatternNode{ScalarOp::kConstant, kType, kIndex}};

  HWY_INLINE void start(const TileOperand* operands, int64_t /*row*/, Spread& /*spread*/) {
    std::memcpy(&value, operands[kIndex].data, sizeof(value));
  }
  template <bool kPartial>
  HWY_INLINE Floats next(int64_t /*count*/) {
    return Splat(value);
  }

  float value;
};

template <class... Children>
constexpr auto prefix_order(ScalarOp op, DType type) {
  std::array<PatternNode, (Children::kPattern.size() + ... + 1)> nodes{PatternNode{op, type}};
  auto end = nodes.begin() + 1;
  ((end = std::copy(Children::kPattern.begin(), Children::kPattern.end(), end)), ...);
  return nodes;
}

// A type narrower than its lanes may be that of a leaf or of the root, but of no node in between.
template <ScalarOp kOp, class A, DType kResult = A::kType>
struct Unary {
  static constexpr DType kType = kResult;
  static constexpr auto kPattern = prefix_order<A>(kOp, kType);

  HWY_INLINE void start(const TileOperand* operands, int64_t row, Spread& spread) {
    a.start(operands, row, spread);
  }
  template <bool kPartial>
  HWY_INLINE auto next(int64_t count) {
    return Apply<kOp, kResult>(a.template next<kPartial>(count));
  }

  A a;
};

template <ScalarOp kOp, class A, class B, DType kResult = A::kType>
struct Binary {
  static constexpr DType kType = kResult;
  static constexpr auto kPattern = prefix_order<A, B>(kOp, kType);

  HWY_INLINE void start(const TileOperand* operands, int64_t row, Spread& spread) {
    a.start(operands, row, spread);
    b.start(operands, row, spread);
  }
  template <bool kPartial>
  HWY_INLINE auto next(int64_t count) {
    constexpr bool kBound = B::kPattern[0].op == ScalarOp::kConstant;
    return Apply<kOp, kBound>(a.template next<kPartial>(count), b.template next<kPartial>(count));
  }

  A a;
  B b;
};

template <class Condition, class A, class B>
struct Select {
  static constexpr DType kType = A::kType;
  static constexpr auto kPattern = prefix_order<Condition, A, B>(ScalarOp::kSelect, kType);

  HWY_INLINE void start(const TileOperand* operands, int64_t row, Spread& spread) {
    condition.start(operands, row, spread);
    a.start(operands, row, spread);
    b.start(operands, row, spread);
  }
  template <bool kPartial>
  HWY_INLINE auto next(int64_t count) {
    return hn::IfThenElse(
        hn::RebindMask(hn::DFromV<Held<kType>>(), condition.template next<kPartial>(count)),
        a.template next<kPartial>(count), b.template next<kPartial>(count));
  }

  Condition condition;
  A a;
  B b;
};

// Whether it is a long chain of float operations, which is quicker on several vectors abreast.
template <class Expression>
constexpr bool kIsLong = false;
template <ScalarOp kOp, class A>
constexpr bool kIsLong<Unary<kOp, A, DType::kFloat32>> =
    kOp == ScalarOp::kExp || kOp == ScalarOp::kTanh || kOp == ScalarOp::kSigmoid ||
    kOp == ScalarOp::kSilu || kOp == ScalarOp::kGelu || kOp == ScalarOp::kGeluTanh;
template <class A, class B>
constexpr bool kIsLong<Binary<ScalarOp::kMul, A, B, DType::kFloat32>> = kIsLong<A>;

template <class Expression>
HWY_INLINE Abreast<Floats> NextAbreast(Expression& e) {
  if constexpr (!kIsLong<Expression>) {
    return {e.template next<false>(kLanes), e.template next<false>(kLanes),
            e.template next<false>(kLanes), e.template next<false>(kLanes)};
  } else if constexpr (Expression::kPattern[0].op == ScalarOp::kMul) {
    return each::Mul(NextAbreast(e.a), NextAbreast(e.b));
  } else {
    return Apply<Expression::kPattern[0].op, DType::kFloat32>(NextAbreast(e.a));
  }
}

template <class Expression>
void expression_loop(int64_t rows, int64_t columns, const TileOperand* operands, void* output,
                     int64_t output_row_stride) {
  constexpr DType kType = Expression::kType;
  HWY_ALIGN Spread spread;
  const int64_t tail = columns & (kLanes - 1);
  for (int64_t row = 0; row < rows; ++row) {
    Expression expression;
    expression.start(operands, row, spread);
    auto* to = static_cast<Stored<kType>*>(output) + row * output_row_stride;
    const auto* end = to + (columns - tail);
    if constexpr (kIsLong<Expression>) {
      for (; end - to >= kAbreastLanes; to += kAbreastLanes)
        StoreAbreast(NextAbreast(expression), to);
    }
    for (; to != end; to += kLanes) {
      StoreStored<false>(Narrow<kType>(expression.template next<false>(kLanes)), to, kLanes);
    }
    if (tail != 0) StoreStored<true>(Narrow<kType>(expression.template next<true>(tail)), to, tail);
  }
}

template <class Expression>
constexpr MapForm kForm{Expression::kPattern, expression_loop<Expression>};

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
