// Arithmetic, comparisons, and logical and bitwise operators.
#include <limits>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

// Before opset 7, `axis` says where the second operand's axes begin.
Val second_operand(NodeContext& c) {
  Val y = c.input(1);
  if (!c.flag("broadcast") || !c.has("axis") || y->type.count() == 1) return y;
  const int rank = c.input(0)->rank();
  return align_with_axis(c.b, y, normalize_axis(c.integer("axis"), rank), rank);
}

template <ScalarOp kOp>
Vals lower_unary(NodeContext& c) {
  return {c.b.map(kOp, {c.input(0)})};
}

template <ScalarOp kOp>
Vals lower_binary(NodeContext& c) {
  return {c.b.map(kOp, {c.input(0), second_operand(c)})};
}

template <ScalarOp kOp>
Vals lower_swapped(NodeContext& c) {
  return {c.b.map(kOp, {second_operand(c), c.input(0)})};
}

Val combine_inputs(NodeContext& c, ScalarOp op, bool widens) {
  const auto operand = [&](int i) { return widens ? widen(c.b, c.input(i)) : c.input(i); };
  Val result = operand(0);
  for (int i = 1; i < c.input_count(); ++i) result = c.b.map(op, {result, operand(i)});
  return result;
}

template <ScalarOp kOp>
Vals lower_extreme(NodeContext& c) {
  return {combine_inputs(c, kOp, false)};
}

Vals lower_sum(NodeContext& c) {
  return {c.b.cast(combine_inputs(c, kAdd, c.input_count() > 2), c.input(0)->dtype())};
}

Vals lower_mean(NodeContext& c) {
  return {c.b.cast(c.b.div(combine_inputs(c, kAdd, true), c.input_count()), c.input(0)->dtype())};
}

Vals lower_pow(NodeContext& c) {
  Val base = c.input(0);
  Val exponent = second_operand(c);
  DType compute = base->dtype();
  if (exponent->dtype() != compute) {
    compute = is_float(compute)             ? compute_type(compute)
              : is_float(exponent->dtype()) ? DType::kFloat64
                                            : DType::kInt64;
  }
  Val power = c.b.map(kPow, {c.b.cast(base, compute), c.b.cast(exponent, compute)});
  return {c.b.cast(power, base->dtype())};
}

Vals lower_mod(NodeContext& c) {
  return {c.b.map(c.flag("fmod") ? kFmod : kMod, {c.input(0), c.input(1)})};
}

Vals lower_bit_shift(NodeContext& c) {
  const std::string direction = c.text("direction");
  if (direction != "LEFT" && direction != "RIGHT") {
    fail(ErrorKind::kModel, "the direction must be LEFT or RIGHT, not '{}'", direction);
  }
  return {c.b.map(direction == "LEFT" ? kShiftLeft : kShiftRight, {c.input(0), c.input(1)})};
}

Vals lower_reciprocal(NodeContext& c) { return {c.b.div(1, c.input(0))}; }

// Opset 9 allows integers.
Vals lower_erf(NodeContext& c) {
  Val x = c.input(0);
  return {c.b.cast(c.b.map(kErf, {widen_to_float(c.b, x)}), x->dtype())};
}

Vals lower_is_nan(NodeContext& c) { return {c.b.map(kNot, {c.b.equal(c.input(0), c.input(0))})}; }

Vals lower_is_inf(NodeContext& c) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Val x = widen_to_float(c.b, c.input(0));
  const bool positive = c.flag("detect_positive", true);
  const bool negative = c.flag("detect_negative", true);
  if (!positive && !negative) return {c.b.full(x->shape(), DType::kBool, 0)};
  if (positive && negative) x = c.b.map(kAbs, {x});
  return {c.b.equal(x, positive ? kInfinity : -kInfinity)};
}

Vals lower_where(NodeContext& c) { return {c.b.where(c.input(0), c.input(1), c.input(2))}; }

// The bounds are floats. ONNX allows no integers here, but exporters wrote them.
Val clip_by_attributes(NodeContext& c, Val x) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const double low = c.number("min", -kLargest);
  const double high = c.number("max", kLargest);
  if (!is_integer(x->dtype())) return c.b.min(c.b.max(x, low), high);
  const auto bound = [&](double value) {
    return c.b.cast(c.b.scalar(DType::kFloat64, value), x->dtype(), kSaturatingCast);
  };
  return c.b.min(c.b.max(x, bound(low)), bound(high));
}

Vals lower_clip(NodeContext& c) {
  Val x = c.input(0);
  if (c.opset() < 11) return {clip_by_attributes(c, x)};
  if (c.has("min") || c.has("max")) {
    fail(ErrorKind::kModel, "since opset 11 the bounds are inputs, not attributes");
  }
  if (c.has_input(1)) x = c.b.max(x, c.b.reshape(c.input(1), {}));
  if (c.has_input(2)) x = c.b.min(x, c.b.reshape(c.input(2), {}));
  return {x};
}

constexpr std::string_view kLegacyBroadcast = "axis broadcast";

constexpr OperatorRow kRows[] = {
    {"Abs", lower_unary<kAbs>},
    {"Acos", lower_unary<kAcos>},
    {"Acosh", lower_unary<kAcosh>},
    {"Add", lower_binary<kAdd>, kLegacyBroadcast},
    {"And", lower_binary<kAnd>, kLegacyBroadcast},
    {"Asin", lower_unary<kAsin>},
    {"Asinh", lower_unary<kAsinh>},
    {"Atan", lower_unary<kAtan>},
    {"Atanh", lower_unary<kAtanh>},
    {"BitShift", lower_bit_shift, "direction"},
    {"BitwiseAnd", lower_binary<kAnd>},
    {"BitwiseNot", lower_unary<kNot>},
    {"BitwiseOr", lower_binary<kOr>},
    {"BitwiseXor", lower_binary<kXor>},
    {"Ceil", lower_unary<kCeil>},
    {"Clip", lower_clip, "max min"},
    {"Cos", lower_unary<kCos>},
    {"Cosh", lower_unary<kCosh>},
    {"Div", lower_binary<kDiv>, kLegacyBroadcast},
    {"Equal", lower_binary<kEqual>, kLegacyBroadcast},
    {"Erf", lower_erf},
    {"Exp", lower_unary<kExp>},
    {"Expm1", lower_unary<kExpm1>},
    {"Floor", lower_unary<kFloor>},
    {"Greater", lower_swapped<kLess>, kLegacyBroadcast},
    {"GreaterOrEqual", lower_swapped<kLessEqual>},
    {"IsInf", lower_is_inf, "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan},
    {"Less", lower_binary<kLess>, kLegacyBroadcast},
    {"LessOrEqual", lower_binary<kLessEqual>},
    {"Log", lower_unary<kLog>},
    {"Log1p", lower_unary<kLog1p>},
    {"Max", lower_extreme<kMax>},
    {"Mean", lower_mean},
    {"Min", lower_extreme<kMin>},
    {"Mod", lower_mod, "fmod"},
    {"Mul", lower_binary<kMul>, kLegacyBroadcast},
    {"Neg", lower_unary<kNeg>},
    {"Not", lower_unary<kNot>},
    {"Or", lower_binary<kOr>, kLegacyBroadcast},
    {"Pow", lower_pow, kLegacyBroadcast},
    {"Reciprocal", lower_reciprocal},
    {"Round", lower_unary<kRound>},
    {"Sigmoid", lower_unary<kSigmoid>},
    {"Sign", lower_unary<kSign>},
    {"Sin", lower_unary<kSin>},
    {"Sinh", lower_unary<kSinh>},
    {"Softplus", lower_unary<kSoftplus>},
    {"Sqrt", lower_unary<kSqrt>},
    {"Sub", lower_binary<kSub>, kLegacyBroadcast},
    {"Sum", lower_sum},
    {"Tan", lower_unary<kTan>},
    {"Tanh", lower_unary<kTanh>},
    {"Where", lower_where},
    {"Xor", lower_binary<kXor>, kLegacyBroadcast},
};

}  // namespace

OperatorRows elementwise_operators() { return kRows; }

}  // namespace oarlock::onnx
