#include "program/primitives/integer_conv.h"

#include <climits>
#include <cmath>

#include "program/primitives/integer_operands.h"
#include "program/primitives/math.h"
#include "program/primitives/quantized.h"
#include "program/primitives/window.h"
#include "program/primitives/window_shape.h"

namespace oarlock::prim {
namespace {

using Input = IntegerMatMulInput;

Dim taps_of(const Attributes& attributes) { return product(to_dims(attributes.ints("kernel"))); }

Dims weight_shape(const Attributes& attributes) {
  const int64_t inputs = attributes.integer("inputs");
  const int64_t groups = attributes.integer("groups");
  if (inputs < 1 || inputs % groups != 0) {
    fail(ErrorKind::kModel, "{} input channels do not divide into {} groups", inputs, groups);
  }
  const std::string& form = attributes.text("weights");
  if (form == "depthwise" && is_small_depthwise(attributes)) return {taps_of(attributes), inputs};
  if (form != "panels") {
    fail(ErrorKind::kModel, "weights of the form '{}' do not suit this convolution", form);
  }
  return {groups, ceil_div(Dim(attributes.integer("channels") / groups), kPanelWidth),
          ceil_div(taps_of(attributes) * (inputs / groups), kByteGroup), kPanelWidth, kByteGroup};
}

void check_residual(ShapeContext& c, const Type& result) {
  const Attributes& attributes = c.attributes;
  if (!is_byte(result.dtype)) {
    fail(ErrorKind::kModel, "a residual needs an 8-bit result, not {}", name_of(result.dtype));
  }
  check_operand(c, kResidualInput, result.dtype, result.rank(), result.rank(), "the residual");
  for (int axis = 0; axis < result.rank(); ++axis) {
    c.require_equal(c.input(kResidualInput).dim(axis), result.dim(axis),
                    "the residual has a size of {} instead of {}");
  }
  constexpr std::string_view kZeroPoint = "residual_zero_point";
  check_rounding(attributes, result.dtype, kZeroPoint, kZeroPoint, kZeroPoint);
  check_rounding(attributes, result.dtype, "sum_zero_point", "sum_lower", "sum_upper");
  for (const std::string_view name : {"product_scale", "residual_scale"}) {
    if (std::isfinite(static_cast<float>(attributes.number(name)))) continue;
    fail(ErrorKind::kModel, "{} is {}, but must be finite", name, attributes.number(name));
  }
}

std::vector<Type> infer_integer_conv(ShapeContext& c) {
  c.require_inputs(Input::kBias + 1, INT_MAX);
  Type result = slide_window(c);
  const Type& x = c.input(Input::kLeft);
  const Dims weights = weight_shape(c.attributes);
  const auto rank = static_cast<int>(weights.size());
  check_operand(c, Input::kRight, DType::kInt8, rank, rank, "the weight");
  for (int axis = 0; axis < rank; ++axis) {
    c.require_equal(c.input(Input::kRight).dim(axis), weights[axis],
                    "the weight has a size of {} instead of {}");
  }
  c.require_equal(x.dim(-1), c.attributes.integer("inputs"),
                  "the input has {} channels, but the weight expects {}");
  result.dtype = c.attributes.dtype("dtype");
  int first_extra = check_integer_operands(c, result);
  if (c.attributes.has("residual_scale")) {
    c.require_inputs(++first_extra, INT_MAX);
    check_residual(c, result);
  }
  check_epilogue(c, first_extra, result);
  return {result};
}

std::vector<Type> infer_byte_lookup(ShapeContext& c) {
  c.require_inputs(2, 2);
  const Type& table = c.input(1);
  if (!is_byte(c.input(0).dtype) || !is_byte(table.dtype) || table.shape != Dims{256}) {
    fail(ErrorKind::kModel, "cannot look {} up in {}", to_string(c.input(0)), to_string(table));
  }
  return {Type::tensor(table.dtype, c.input(0).shape)};
}

}  // namespace

bool is_small_depthwise(const Attributes& attributes) {
  return attributes.integer("inputs") == attributes.integer("groups") &&
         attributes.integer("groups") > 1 && can_interleave(attributes, 1);
}

bool has_residual(const Operation& op) {
  return op.is(kIntegerConv) && op.attributes.has("residual_scale");
}

const Primitive kIntegerConv{"integer_conv", infer_integer_conv};
const Primitive kByteLookup{"byte_lookup", infer_byte_lookup};

}  // namespace oarlock::prim
