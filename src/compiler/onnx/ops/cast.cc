// Conversions between element types.
#include "base/element.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/strings.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

// A float8e8m0 is a biased exponent alone, so rounding is an addition to a float64's bits.
Val cast_to_exponent(NodeContext& c, Val x) {
  constexpr int kFractionBits = 52;
  constexpr double kOneExponent = 0x1p52;
  constexpr int kBiasDifference = 1023 - 127;
  constexpr int kNan = 255;
  const std::string mode = choice(c, "round_mode", {"up", "nearest", "down"});
  const double rounding = mode == "up" ? kOneExponent - 1 : mode == "down" ? 0 : kOneExponent / 2;

  Builder& b = c.b;
  Val magnitude = b.map(kAbs, {b.cast(x, DType::kFloat64)});
  Val bits = b.add(b.cast(magnitude, DType::kInt64, kBitcast), rounding);
  Val code = b.max(b.sub(b.map(kShiftRight, {bits, kFractionBits}), kBiasDifference), 0);
  code = b.min(code, c.flag("saturate", true) ? kNan - 1 : kNan);
  code = b.where(b.equal(magnitude, magnitude), code, kNan);
  return b.cast(b.cast(code, DType::kUInt8), DType::kFloat8E8M0, kBitcast);
}

// ONNX leaves a float that does not fit undefined. It becomes 0, as in ml_dtypes and so in
// ONNX's reference implementation.
Val cast_float_to_small_integer(Builder& b, Val x, DType to) {
  x = widen(b, x);
  Val fits = b.map(kAnd, {b.less(lowest_finite(to) - 1, x), b.less(x, max_finite(to) + 1)});
  return b.cast(b.where(fits, x, 0), to);
}

Val convert(NodeContext& c, DType to) {
  if (c.any_input(0)->type.kind == TypeKind::kTensor && c.any_input(0)->dtype() == to) {
    return c.any_input(0);
  }
  Val x = c.input(0);
  if (to == DType::kString || x->dtype() == DType::kString) return cast_string(c.b, x, to);
  if (to == DType::kFloat8E8M0) return cast_to_exponent(c, x);
  if (is_float(x->dtype()) && is_integer(to) && info_of(to).bits < 8) {
    return cast_float_to_small_integer(c.b, x, to);
  }
  const bool saturates = is_float(to) && info_of(to).bits == 8 && c.flag("saturate", true);
  return c.b.cast(x, to, saturates ? kSaturatingCast : kCast);
}

Vals lower_cast(NodeContext& c) { return {convert(c, c.dtype("to"))}; }

Vals lower_cast_like(NodeContext& c) {
  const DType known = c.any_input(1)->dtype();
  return {convert(c, known != DType::kUnknown ? known : c.input(1)->dtype())};
}

Vals lower_bit_cast(NodeContext& c) {
  Val x = c.input(0);
  const DType to = c.dtype("to");
  if (info_of(to).bits != info_of(x->dtype()).bits) {
    fail(ErrorKind::kModel, "{} and {} differ in width", name_of(x->dtype()), name_of(to));
  }
  // A bool must hold 0 or 1, whatever the byte was.
  if (to == DType::kBool) return {c.b.cast(c.b.cast(x, DType::kUInt8, kBitcast), to)};
  return {c.b.cast(x, to, kBitcast)};
}

constexpr OperatorRow kRows[] = {
    {"BitCast", lower_bit_cast, "to"},
    {"Cast", lower_cast, "round_mode saturate to"},
    {"CastLike", lower_cast_like, "round_mode saturate"},
};

}  // namespace

OperatorRows cast_operators() { return kRows; }

}  // namespace oarlock::onnx
