#include "program/primitives/integer.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "program/primitives/integer_operands.h"
#include "program/primitives/math.h"
#include "program/primitives/quantized.h"

namespace oarlock::prim {
namespace {

using Input = IntegerMatMulInput;

void check_factors(ShapeContext& c) {
  c.require_rank(Input::kLeft, 1, INT_MAX, "the left operand");
  const Type& a = c.input(Input::kLeft);
  check_operand(c, Input::kRight, DType::kInt8, 4, INT_MAX, "the packed right operand");
  const Type& b = c.input(Input::kRight);
  if (b.dim(-2) != kPanelWidth || b.dim(-1) != kByteGroup) {
    fail(ErrorKind::kModel, "{} is not a packed matrix", to_string(b));
  }
  if (const int batch_rank = b.rank() - 4; batch_rank > 0) {
    c.require_rank(Input::kLeft, batch_rank + 2, batch_rank + 2, "the left operand");
    for (int axis = 0; axis < batch_rank; ++axis)
      c.require_equal(a.dim(axis), b.dim(axis), "the batches have {} and {} matrices");
  }
  c.require_equal(a.dim(-1), c.dims[0], "cannot multiply {} columns by {} rows");
  c.require_at_most(0, c.dims[1], "size {1} is negative");
  c.require_equal(b.dim(-4), ceil_div(c.dims[1], kPanelWidth), "there are {} panels instead of {}");
  c.require_equal(b.dim(-3), ceil_div(c.dims[0], kByteGroup),
                  "a panel has {} groups instead of {}");
}

std::vector<Type> infer_integer_matmul(ShapeContext& c) {
  c.require_inputs(Input::kBias + 1, INT_MAX);
  c.require_dims(2);
  check_factors(c);
  Type result = Type::tensor(c.attributes.dtype("dtype"), c.input(Input::kLeft).shape);
  result.shape.back() = c.dims[1];
  check_epilogue(c, check_integer_operands(c, result), result);
  return {result};
}

std::vector<Type> infer_dynamic_quantize(ShapeContext& c) {
  c.require_inputs(1, 1);
  check_operand(c, 0, DType::kFloat32, 0, INT_MAX, "the input");
  return {Type::tensor(DType::kUInt8, c.input(0).shape), Type::tensor(DType::kFloat32, {}),
          Type::tensor(DType::kUInt8, {})};
}

}  // namespace

DynamicScale::DynamicScale(float least, float greatest)
    : scale(least == greatest ? 1 : (greatest - least) / 255) {
  const float zero = std::nearbyint(-least / scale);
  if (zero > 0) zero_point = static_cast<uint8_t>(std::min(zero, 255.0F));
}

const Primitive kIntegerMatMul{"integer_matmul", infer_integer_matmul};
const Primitive kDynamicQuantize{"dynamic_quantize", infer_dynamic_quantize};

}  // namespace oarlock::prim
