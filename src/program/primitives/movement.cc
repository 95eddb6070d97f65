#include "program/primitives/movement.h"

#include <climits>

#include "base/text.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

Dims checked_sizes(ShapeContext& c, std::span<const Dim> sizes) {
  for (const Dim& size : sizes) c.require_at_most(0, size, "size {1} is negative");
  return {sizes.begin(), sizes.end()};
}

Types infer_copy(ShapeContext& c) {
  c.require_inputs(1, 1);
  return {c.input(0)};
}

Types infer_reshape(ShapeContext& c) {
  c.require_inputs(1, 1);
  const Dims shape = checked_sizes(c, c.dims);
  if (c.attributes.has("checked_axis")) {
    c.require_dims(c.input(0).rank());
    const int axis = c.axis("checked_axis", c.input(0).rank());
    c.require_equal(c.input(0).shape[axis], shape[axis],
                    "an input has the wrong shape: a size of {} where the node needs {}");
  }
  c.require_equal(c.input(0).count(), product(shape),
                  "cannot reshape {} elements into a shape that has {}");
  return {Type::tensor(c.input(0).dtype, shape)};
}

Types infer_transpose(ShapeContext& c) {
  c.require_inputs(1, 1);
  const Type& x = c.input(0);
  const Ints& perm = c.attributes.ints("perm");
  std::vector<bool> seen(x.rank());
  Dims shape;
  for (const int64_t axis : perm) {
    if (axis < 0 || axis >= x.rank() || seen[axis]) break;
    seen[axis] = true;
    shape.push_back(x.shape[axis]);
  }
  if (shape.size() != x.shape.size() || perm.size() != shape.size()) {
    fail(ErrorKind::kModel, "[{}] is not a permutation of the axes of {}", join(perm),
         to_string(x));
  }
  return {Type::tensor(x.dtype, shape)};
}

Types infer_slice(ShapeContext& c) {
  c.require_inputs(1, 1);
  const Type& x = c.input(0);
  const Ints& steps = c.attributes.ints("steps");
  c.require_dims(2 * x.shape.size());
  if (steps.size() != x.shape.size()) fail(ErrorKind::kModel, "a slice needs a step for each axis");
  const Dims shape = checked_sizes(c, c.dims.subspan(x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (steps[axis] == 0) fail(ErrorKind::kModel, "a slice's step cannot be 0");
    const Dim& start = c.dims[axis];
    if (start == 0 && steps[axis] == 1 && shape[axis] == x.shape[axis]) continue;
    const Dim last = start + (shape[axis] - 1) * steps[axis];
    const Dim empty = is_equal(shape[axis], 0);
    for (const Dim& index : {start, last}) {
      const Dim inside = min(is_less(-1, index), is_less(index, x.shape[axis]));
      c.require(max(empty, inside), "a slice reaches index {} of an axis of size {}", index,
                x.shape[axis]);
    }
  }
  return {Type::tensor(x.dtype, shape)};
}

Types infer_broadcast(ShapeContext& c) {
  c.require_inputs(1, 1);
  const Dims shape = checked_sizes(c, c.dims);
  c.require_broadcasts_to(c.input(0).shape, shape);
  return {Type::tensor(c.input(0).dtype, shape)};
}

Types infer_concat(ShapeContext& c) {
  c.require_inputs(1, INT_MAX);
  Type result = c.input(0);
  const int axis = c.axis("axis", result.rank());
  for (int i = 1; i < c.input_count(); ++i) {
    c.require_same_dtype(0, i);
    c.require_rank(i, result.rank(), result.rank(), "each input");
    for (int a = 0; a < result.rank(); ++a) {
      const Dim& size = c.input(i).shape[a];
      result.shape[a] = a == axis ? result.shape[a] + size
                                  : c.require_equal(result.shape[a], size,
                                                    "sizes {} and {} differ on an axis that is "
                                                    "not being concatenated");
    }
  }
  return {result};
}

Types infer_pad(ShapeContext& c) {
  c.require_inputs(2, 2);
  c.require_same_dtype(0, 1);
  c.require_equal(c.input(1).count(), 1, "the fill value has {} elements instead of {}");
  Type result = c.input(0);
  c.require_dims(2 * result.shape.size());
  const Dims pads = checked_sizes(c, c.dims);
  const std::string& mode = c.attributes.text("mode");
  if (mode != "constant" && mode != "reflect" && mode != "edge" && mode != "wrap") {
    fail(ErrorKind::kModel, "unknown padding mode '{}'", mode);
  }
  for (int axis = 0; axis < result.rank(); ++axis) {
    const Dim added = pads[axis] + pads[axis + result.rank()];
    if (mode != "constant") {
      c.require(max(is_equal(added, 0), is_less(0, result.shape[axis])),
                "an empty axis can only be padded with a constant");
    }
    result.shape[axis] = result.shape[axis] + added;
  }
  return {result};
}

Types infer_gather(ShapeContext& c) {
  c.require_inputs(2, 2);
  c.require_index_type(1);
  Type result = c.input(0);
  const Dims& indices = c.input(1).shape;
  const auto place = result.shape.erase(result.shape.begin() + c.axis("axis", result.rank()));
  result.shape.insert(place, indices.begin(), indices.end());
  return {result};
}

Types infer_iota(ShapeContext& c) {
  c.require_inputs(0, 0);
  c.require_dims(1);
  return {Type::tensor(DType::kInt64, checked_sizes(c, c.dims))};
}

Types infer_from_dims(ShapeContext& c) {
  c.require_inputs(0, 0);
  const Dims shape = checked_sizes(c, to_dims(c.attributes.ints("shape")));
  c.require_dims(product(shape).constant());
  const DType dtype = c.attributes.dtype("dtype");
  if (!is_integer(dtype) && dtype != DType::kBool) {
    fail(ErrorKind::kModel, "sizes are integers, not {}", name_of(dtype));
  }
  return {Type::tensor(dtype, shape)};
}

}  // namespace

const Primitive kCopy{"copy", infer_copy, kNoTraits, kAllInputs};
const Primitive kReshape{"reshape", infer_reshape, kIsView};
const Primitive kTranspose{"transpose", infer_transpose, kIsView, kAllInputs};
const Primitive kSlice{"slice", infer_slice, kIsView, kAllInputs};
const Primitive kBroadcast{"broadcast", infer_broadcast, kIsView, kAllInputs};
const Primitive kConcat{"concat", infer_concat, kNoTraits, kAllInputs};
const Primitive kPad{"pad", infer_pad};
const Primitive kGather{"gather", infer_gather, kMayFail};
const Primitive kIota{"iota", infer_iota};
const Primitive kFromDims{"from_dims", infer_from_dims};

}  // namespace oarlock::prim
