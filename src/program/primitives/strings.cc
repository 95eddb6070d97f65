#include "program/primitives/strings.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

// The shape of the first input.
const Dims& require_strings(const ShapeContext& c, int count = 1) {
  c.require_inputs(count, count);
  for (int i = 0; i < count; ++i) {
    if (c.input(i).dtype != DType::kString) {
      fail(ErrorKind::kModel, "expected strings, not {}", name_of(c.input(i).dtype));
    }
  }
  return c.input(0).shape;
}

DType require_numbers(DType dtype) {
  if (dtype == DType::kString) fail(ErrorKind::kModel, "expected a number type, not string");
  return dtype;
}

Types infer_format_number(ShapeContext& c) {
  c.require_inputs(1, 1);
  require_numbers(c.input(0).dtype);
  return {Type::tensor(DType::kString, c.input(0).shape)};
}

Types infer_parse_number(ShapeContext& c) {
  return {Type::tensor(require_numbers(c.attributes.dtype("dtype")), require_strings(c))};
}

Types infer_join_strings(ShapeContext& c) {
  const Dims& shape = require_strings(c, 2);
  return {Type::tensor(DType::kString, c.broadcast_shapes(shape, c.input(1).shape))};
}

Types infer_change_case(ShapeContext& c) {
  return {Type::tensor(DType::kString, require_strings(c))};
}

Types infer_split_strings(ShapeContext& c) {
  Dims shape = require_strings(c);
  c.attributes.text("delimiter");
  c.attributes.integer("limit");
  c.require_dims(1);
  c.require_at_most(0, c.dims[0], "size {1} is negative");
  shape.push_back(c.dims[0]);
  return {Type::tensor(DType::kString, shape), Type::tensor(DType::kInt64, c.input(0).shape)};
}

Types infer_match_regex(ShapeContext& c) {
  c.attributes.text("pattern");
  return {Type::tensor(DType::kBool, require_strings(c))};
}

}  // namespace

const Primitive kFormatNumber{"format_number", infer_format_number};
const Primitive kParseNumber{"parse_number", infer_parse_number, kMayFail};
const Primitive kJoinStrings{"join_strings", infer_join_strings};
const Primitive kChangeCase{"change_case", infer_change_case};
const Primitive kSplitStrings{"split_strings", infer_split_strings};
const Primitive kMatchRegex{"match_regex", infer_match_regex};

}  // namespace oarlock::prim
