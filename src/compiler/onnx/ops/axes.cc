#include "compiler/onnx/ops/axes.h"

#include "base/text.h"

namespace oarlock::onnx {

Ints axis_range(int64_t begin, int64_t end) {
  Ints axes;
  for (int64_t axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Ints distinct_axes(Ints axes, int rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    if (seen[axis]) fail(ErrorKind::kModel, "the axes [{}] repeat", join(axes));
    seen[axis] = true;
  }
  return axes;
}

Dims joined(Dims front, const Dims& middle, const Dims& back) {
  front.insert(front.end(), middle.begin(), middle.end());
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Dims sizes_between(Val x, int begin, int end) {
  OARLOCK_ASSERT(0 <= begin && begin <= end && end <= x->rank());
  return {x->shape().begin() + begin, x->shape().begin() + end};
}

Val merge_axes_from(Builder& b, Val x, int first) {
  Dims shape = sizes_between(x, 0, first);
  shape.push_back(product(sizes_between(x, first, x->rank())));
  return b.reshape(x, std::move(shape));
}

Val align_with_axis(Builder& b, Val x, int axis, int rank) {
  if (x->rank() > rank - axis) {
    fail(ErrorKind::kModel, "{} does not fit from axis {} on in a tensor of rank {}",
         to_string(x->type), axis, rank);
  }
  Dims shape = x->shape();
  shape.resize(rank - axis, 1);
  return b.reshape(x, std::move(shape));
}

void check_broadcasts_to(Val operand, Val target, std::string_view what) {
  bool fits = operand->rank() <= target->rank();
  for (int axis = -1; fits && axis >= -operand->rank(); --axis) {
    const Dim& size = operand->dim(axis);
    fits = is_equal(size, 1) != 0 || is_equal(size, target->dim(axis)) != 0;
  }
  if (!fits) {
    fail(ErrorKind::kModel, "{}, {}, does not broadcast to {}", what, to_string(operand->type),
         to_string(target->type));
  }
}

}  // namespace oarlock::onnx
