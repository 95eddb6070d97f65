#include "program/primitives/narrow.h"

#include <climits>

#include "program/primitives/narrow_rows.h"

namespace oarlock::prim {
namespace {

// Gives the columns of the matrix.
Dim require_packed(ShapeContext& c, int input, const NarrowFormat& format) {
  c.require_rank(input, 3, 3, "the packed weights");
  const Type& packed = c.input(input);
  const Dim columns = c.attributes.integer("columns");
  const DType stored = format.is_quantized() ? DType::kUInt8 : format.element;
  if (columns.constant() < 1 || packed.dtype != stored ||
      packed.dim(0) != ceil_div(columns, kPanelWidth) ||
      packed.dim(2) != format.record_bytes() / static_cast<int64_t>(size_of(stored))) {
    fail(ErrorKind::kModel, "{} is not a packed matrix", to_string(packed));
  }
  return columns;
}

std::vector<Type> infer_narrow_rows(ShapeContext& c) {
  c.require_inputs(1, 2);
  const NarrowFormat format = NarrowFormat::of(c.attributes);
  Dims shape{require_packed(c, 0, format)};
  const Dim depth = c.attributes.integer("depth");
  if (!format.is_quantized() || depth.constant() < 1 ||
      c.input(0).dim(1) != ceil_div(depth, format.block)) {
    fail(ErrorKind::kModel, "{} does not hold quantised rows of {}", to_string(c.input(0)),
         depth.constant());
  }
  if (c.input_count() == 2) {
    c.require_index_type(1);
    shape = c.input(1).shape;
  }
  shape.push_back(depth);
  return {Type::tensor(DType::kFloat32, std::move(shape))};
}

std::vector<Type> infer_narrow_matmul(ShapeContext& c) {
  c.require_rank(0, 1, INT_MAX, "the left operand");
  const NarrowFormat format = NarrowFormat::of(c.attributes);
  const Dim columns = require_packed(c, 1, format);
  const Type& packed = c.input(1);
  Type result = c.input(0);
  if (result.dtype != DType::kFloat32) {
    fail(ErrorKind::kModel, "the left operand must be float32, not {}", name_of(result.dtype));
  }
  c.require_at_most(1, result.dim(-1), "the left operand needs {} column, but has {}");
  c.require_equal(ceil_div(result.dim(-1), format.block), packed.dim(1),
                  "cannot multiply {} blocks of columns by {} of rows");
  if (c.attributes.flag("may_round") && !format.is_quantized()) {
    fail(ErrorKind::kModel, "only products with quantised weights may round");
  }
  result.shape.back() = columns;
  check_epilogue(c, 2, result);
  return {result};
}

}  // namespace

NarrowFormat NarrowFormat::of(const Attributes& attributes) {
  using enum DType;
  NarrowFormat format{attributes.dtype("element")};
  if (format.element == kFloat16 || format.element == kBFloat16) return format;
  format.block = attributes.integer("block");
  format.scale = attributes.dtype("scale");
  if (attributes.has("zero_point")) format.zero_point = attributes.dtype("zero_point");
  const DType zero = format.zero_point;
  if ((format.element != kUInt4 && format.element != kUInt8) ||
      (format.scale != kFloat32 && format.scale != kFloat16) ||
      (zero != kUnknown && zero != kUInt8 && zero != kFloat32) || format.block < kBlockUnit ||
      format.block > kLargestBlock || format.block % kBlockUnit != 0) {
    fail(ErrorKind::kModel, "weights cannot be stored as {} in blocks of {} with {} scales",
         name_of(format.element), format.block, name_of(format.scale));
  }
  return format;
}

Attributes NarrowFormat::attributes() const {
  Attributes attributes{{"element", as_attribute(element)}};
  if (!is_quantized()) return attributes;
  attributes.set("block", block);
  attributes.set("scale", as_attribute(scale));
  if (zero_point != DType::kUnknown) attributes.set("zero_point", as_attribute(zero_point));
  return attributes;
}

const Primitive kNarrowMatMul{"narrow_matmul", infer_narrow_matmul};
const Primitive kNarrowRows{"narrow_rows", infer_narrow_rows, kMayFail};

}  // namespace oarlock::prim
