#include "program/primitives/integer.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "program/primitives/math.h"
#include "program/primitives/quantized.h"

namespace oarlock::prim {
namespace {

using Input = IntegerMatMulInput;

bool is_byte(DType dtype) { return dtype == DType::kUInt8 || dtype == DType::kInt8; }

void check_operand(ShapeContext& c, int input, DType dtype, int least_rank, int most_rank,
                   std::string_view what) {
  c.require_rank(input, least_rank, most_rank, what);
  if (c.input(input).dtype != dtype) {
    fail(ErrorKind::kModel, "{} must be {}, not {}", what, name_of(dtype),
         name_of(c.input(input).dtype));
  }
}

void check_per_column(ShapeContext& c, int input, DType dtype, std::string_view what) {
  check_operand(c, input, dtype, 0, 1, what);
  c.require_broadcasts_to(c.input(input).shape, {c.dims[1]});
}

void check_rounding(const Attributes& attributes, DType dtype) {
  const int64_t lowest = dtype == DType::kInt8 ? -128 : 0;
  const int64_t zero_point = attributes.integer("zero_point");
  const int64_t lower = attributes.integer("lower");
  const int64_t upper = attributes.integer("upper");
  if (std::min(lower, zero_point) < lowest || std::max(upper, zero_point) > lowest + 255 ||
      lower > upper) {
    fail(ErrorKind::kModel, "{} cannot hold the codes from {} to {} with the zero point {}",
         name_of(dtype), lower, upper, zero_point);
  }
}

void check_factors(ShapeContext& c) {
  c.require_rank(Input::kLeft, 1, INT_MAX, "the left operand");
  const Type& a = c.input(Input::kLeft);
  if (!is_byte(a.dtype)) {
    fail(ErrorKind::kModel, "expected int8 or uint8, not {}", name_of(a.dtype));
  }
  check_operand(c, Input::kRight, DType::kInt8, 4, 4, "the packed right operand");
  const Type& b = c.input(Input::kRight);
  if (b.dim(2) != kPanelWidth || b.dim(3) != kByteGroup) {
    fail(ErrorKind::kModel, "{} is not a packed matrix", to_string(b));
  }
  c.require_equal(a.dim(-1), c.dims[0], "cannot multiply {} columns by {} rows");
  c.require_at_most(0, c.dims[1], "size {1} is negative");
  c.require_equal(b.dim(0), ceil_div(c.dims[1], kPanelWidth), "there are {} panels instead of {}");
  c.require_equal(b.dim(1), ceil_div(c.dims[0], kByteGroup), "a panel has {} groups instead of {}");
  check_operand(c, Input::kLeftZero, a.dtype, 0, 0, "the left operand's zero point");
  check_per_column(c, Input::kRightZeros, DType::kInt32, "the right operand's zero point");
}

std::vector<Type> infer_integer_matmul(ShapeContext& c) {
  const DType dtype = c.attributes.dtype("dtype");
  if (dtype != DType::kInt32 && dtype != DType::kFloat32 && !is_byte(dtype)) {
    fail(ErrorKind::kModel, "an integer product cannot give {}", name_of(dtype));
  }
  const int last = is_byte(dtype)           ? Input::kOffsets
                   : dtype == DType::kInt32 ? Input::kBias
                                            : Input::kScales;
  c.require_inputs(last + 1, INT_MAX);
  c.require_dims(2);
  check_factors(c);
  check_per_column(c, Input::kBias, DType::kInt32, "the bias");
  if (last >= Input::kScales) check_per_column(c, Input::kScales, DType::kFloat32, "the scale");
  if (is_byte(dtype)) {
    check_per_column(c, Input::kOffsets, DType::kFloat32, "the offset");
    check_rounding(c.attributes, dtype);
  }
  Type result = Type::tensor(dtype, c.input(Input::kLeft).shape);
  result.shape.back() = c.dims[1];
  check_epilogue(c, last + 1, result);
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
