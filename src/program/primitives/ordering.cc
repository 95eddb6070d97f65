#include "program/primitives/ordering.h"

#include <climits>

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

// The axis of the one input, on whose type `op` must be defined.
int checked_axis(const ShapeContext& c, ScalarOp op) {
  c.require_inputs(1, 1);
  if (!accepts(op, c.input(0).dtype)) {
    fail(ErrorKind::kModel, "an input of type {} is not supported", name_of(c.input(0).dtype));
  }
  return c.axis("axis", c.input(0).rank());
}

Types infer_arg_reduce(ShapeContext& c) {
  const int axis = checked_axis(c, ScalarOp::kMax);
  Dims shape = c.input(0).shape;
  shape[axis] = 1;
  c.require(max(is_less(0, c.input(0).dim(axis)), is_equal(product(shape), 0)),
            "an empty axis has no largest or smallest element");
  return {Type::tensor(DType::kInt64, shape)};
}

Types infer_top_k(ShapeContext& c) {
  const int axis = checked_axis(c, ScalarOp::kLess);
  c.require_dims(1);
  Type values = c.input(0);
  c.require_at_most(0, c.dims[0], "k is {1}, but cannot be negative");
  c.require_at_most(c.dims[0], values.shape[axis], "k is {}, but the axis has only {} elements");
  values.shape[axis] = c.dims[0];
  return {values, Type::tensor(DType::kInt64, values.shape)};
}

Types infer_cumulative(ShapeContext& c) {
  const std::string& kind = c.attributes.text("kind");
  if (kind != "sum" && kind != "prod" && kind != "logsumexp") {
    fail(ErrorKind::kModel, "unknown accumulation '{}'", kind);
  }
  checked_axis(c, kind == "logsumexp" ? ScalarOp::kExp : ScalarOp::kAdd);
  return {c.input(0)};
}

Types infer_unique(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_rank(0, 2, 2, "the rows");
  const Type list = Type::tensor(DType::kInt64, {c.input(0).dim(0)});
  return {list, list, list, Type::tensor(DType::kInt64, {})};
}

Types infer_lookup(ShapeContext& c) {
  c.require_inputs(2, 2);
  c.require_same_dtype(0, 1);
  c.require_rank(0, 1, INT_MAX, "the rows");
  c.require_rank(1, 2, 2, "the keys");
  const Dims& shape = c.input(0).shape;
  c.require_equal(shape.back(), c.input(1).dim(1), "a row has {} elements, but a key has {}");
  return {Type::tensor(DType::kInt64, {shape.begin(), shape.end() - 1})};
}

Types infer_suppress_boxes(ShapeContext& c) {
  c.require_inputs(3, 4);
  c.require_dims(1);
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.input(i).dtype != DType::kFloat32) {
      fail(ErrorKind::kModel, "expected float32, not {}", name_of(c.input(i).dtype));
    }
    if (i < 2) c.require_rank(i, 3, 3, "each of boxes and scores");
    if (i >= 2) c.require_rank(i, 0, 0, "a threshold");
  }
  const Type& boxes = c.input(0);
  const Type& scores = c.input(1);
  c.require_equal(boxes.dim(2), 4, "a box has {} coordinates instead of {}");
  c.require_equal(boxes.dim(0), scores.dim(0), "the boxes' batch is {}, but the scores' is {}");
  c.require_equal(boxes.dim(1), scores.dim(2), "there are {} boxes, but scores for {}");
  c.require_at_most(0, c.dims[0], "size {1} is negative");
  c.require_at_most(c.dims[0], boxes.dim(1), "cannot select {} of {} boxes");
  return {Type::tensor(DType::kInt64, {scores.dim(0) * scores.dim(1) * c.dims[0], 3}),
          Type::tensor(DType::kInt64, {})};
}

Types infer_determinant(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_float(0);
  c.require_rank(0, 2, INT_MAX, "the input");
  const Type& x = c.input(0);
  c.require_equal(x.dim(-2), x.dim(-1), "a matrix of {} rows and {} columns is not square");
  return {Type::tensor(x.dtype, {x.shape.begin(), x.shape.end() - 2})};
}

}  // namespace

const Primitive kArgReduce{"arg_reduce", infer_arg_reduce, kComputesWide};
const Primitive kTopK{"top_k", infer_top_k, kComputesWide};
const Primitive kCumulative{"cumulative", infer_cumulative, kComputesWide};
const Primitive kUnique{"unique", infer_unique};
const Primitive kLookup{"lookup", infer_lookup};
const Primitive kSuppressBoxes{"suppress_boxes", infer_suppress_boxes};
const Primitive kDeterminant{"determinant", infer_determinant, kComputesWide};

}  // namespace oarlock::prim
