#include "program/primitives/integer_operands.h"

#include <algorithm>
#include <climits>

namespace oarlock::prim {

void check_operand(ShapeContext& c, int input, DType dtype, int least_rank, int most_rank,
                   std::string_view what) {
  c.require_rank(input, least_rank, most_rank, what);
  if (c.input(input).dtype != dtype) {
    fail(ErrorKind::kModel, "{} must be {}, not {}", what, name_of(dtype),
         name_of(c.input(input).dtype));
  }
}

void check_rounding(const Attributes& attributes, DType dtype, std::string_view zero_point,
                    std::string_view lower, std::string_view upper) {
  const int64_t lowest = dtype == DType::kInt8 ? -128 : 0;
  const int64_t zero = attributes.integer(zero_point);
  const int64_t low = attributes.integer(lower);
  const int64_t high = attributes.integer(upper);
  if (std::min(low, zero) < lowest || std::max(high, zero) > lowest + 255 || low > high) {
    fail(ErrorKind::kModel, "{} cannot hold the codes from {} to {} with the zero point {}",
         name_of(dtype), low, high, zero);
  }
}

int check_integer_operands(ShapeContext& c, const Type& result) {
  using Input = IntegerMatMulInput;
  const DType dtype = result.dtype;
  if (dtype != DType::kInt32 && dtype != DType::kFloat32 && !is_byte(dtype)) {
    fail(ErrorKind::kModel, "an integer product cannot give {}", name_of(dtype));
  }
  const int last = is_byte(dtype)           ? Input::kOffsets
                   : dtype == DType::kInt32 ? Input::kBias
                                            : Input::kScales;
  c.require_inputs(last + 1, INT_MAX);
  const DType left = c.input(Input::kLeft).dtype;
  if (!is_byte(left)) fail(ErrorKind::kModel, "expected int8 or uint8, not {}", name_of(left));
  check_operand(c, Input::kLeftZero, left, 0, 0, "the left operand's zero point");

  const auto check_per_column = [&](int input, DType expected, std::string_view what) {
    if (input > last) return;
    check_operand(c, input, expected, 0, 1, what);
    c.require_broadcasts_to(c.input(input).shape, {result.dim(-1)});
  };
  check_per_column(Input::kRightZeros, DType::kInt32, "the right operand's zero point");
  check_per_column(Input::kBias, DType::kInt32, "the bias");
  check_per_column(Input::kScales, DType::kFloat32, "the scale");
  check_per_column(Input::kOffsets, DType::kFloat32, "the offset");
  if (is_byte(dtype)) check_rounding(c.attributes, dtype, "zero_point", "lower", "upper");
  return last + 1;
}

}  // namespace oarlock::prim
