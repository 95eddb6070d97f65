#include "program/primitives/indexing.h"

#include <climits>

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

void check_element_indices(ShapeContext& c) {
  const Type& x = c.input(0);
  const int axis = c.axis("axis", x.rank());
  c.require_index_type(1);
  c.require_rank(1, x.rank(), x.rank(), "the indices");
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    c.require_at_most(c.input(1).dim(other), x.dim(other),
                      "the indices have a size of {} on an axis where the data has only {}");
  }
}

Types infer_gather_elements(ShapeContext& c) {
  c.require_inputs(2, 2);
  check_element_indices(c);
  return {Type::tensor(c.input(0).dtype, c.input(1).shape)};
}

Types infer_scatter_elements(ShapeContext& c) {
  c.require_inputs(3, 3);
  check_element_indices(c);
  c.require_same_dtype(0, 2);
  const Type& x = c.input(0);
  c.require_rank(2, x.rank(), x.rank(), "the updates");
  for (int axis = 0; axis < x.rank(); ++axis) {
    c.require_equal(c.input(1).dim(axis), c.input(2).dim(axis),
                    "the indices have a size of {} on an axis where the updates have {}");
  }
  c.require(max(is_less(0, x.dim(c.axis("axis", x.rank()))), is_equal(c.input(1).count(), 0)),
            "every index is out of range for an axis of size 0");
  const std::string& reduction = c.attributes.text("reduction");
  if (reduction == "none") return {x};
  const bool is_extreme = reduction == "min" || reduction == "max";
  if (!is_extreme && reduction != "add" && reduction != "mul" && reduction != "mean") {
    fail(ErrorKind::kModel, "unknown reduction '{}'", reduction);
  }
  if (!accepts(is_extreme ? ScalarOp::kMax : ScalarOp::kAdd, x.dtype)) {
    fail(ErrorKind::kModel, "the reduction '{}' is not defined on {}", reduction, name_of(x.dtype));
  }
  return {x};
}

Types infer_flat_index(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_index_type(0);
  c.require_rank(0, 1, INT_MAX, "the indices");
  const Dims& shape = c.input(0).shape;
  c.require_equal(shape.back(), std::ssize(c.dims), "an index has {} coordinates instead of {}");
  for (const Dim& size : c.dims) c.require_at_most(0, size, "size {1} is negative");
  return {Type::tensor(DType::kInt64, {shape.begin(), shape.end() - 1})};
}

Types infer_check_range(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_index_type(0);
  c.require_dims(2);
  c.attributes.text("what");
  return {c.input(0)};
}

void require_mask(const ShapeContext& c) {
  c.require_inputs(1, 1);
  if (c.input(0).dtype != DType::kBool) {
    fail(ErrorKind::kModel, "the condition must be bool, not {}", name_of(c.input(0).dtype));
  }
}

Types infer_count_true(ShapeContext& c) {
  require_mask(c);
  return {Type::tensor(DType::kInt64, {})};
}

Types infer_find_true(ShapeContext& c) {
  require_mask(c);
  c.require_dims(1);
  c.require_at_most(0, c.dims[0], "size {1} is negative");
  return {Type::tensor(DType::kInt64, {c.input(0).rank(), c.dims[0]})};
}

}  // namespace

const Primitive kGatherElements{"gather_elements", infer_gather_elements, kMayFail, kAllInputs};
const Primitive kScatterElements{"scatter_elements", infer_scatter_elements, kMayFail, 0b110};
const Primitive kFlatIndex{"flat_index", infer_flat_index, kMayFail};
const Primitive kCheckRange{"check_range", infer_check_range, kMayFail};
const Primitive kCountTrue{"count_true", infer_count_true};
const Primitive kFindTrue{"find_true", infer_find_true};

}  // namespace oarlock::prim
