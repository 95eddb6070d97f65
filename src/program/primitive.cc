#include "program/primitive.h"

#include <algorithm>

namespace oarlock {

const Type& ShapeContext::input(int index) const {
  if (index >= input_count()) fail(ErrorKind::kModel, "input {} is missing", index);
  return *inputs_[index];
}

void ShapeContext::require_inputs(int least, int most) const {
  if (input_count() < least || input_count() > most) {
    fail(ErrorKind::kModel, "wrong number of inputs: {}", input_count());
  }
}

void ShapeContext::require_dims(size_t count) const {
  if (dims.size() != count) {
    fail(ErrorKind::kModel, "expected {} integer operands, but got {}", count, dims.size());
  }
}

void ShapeContext::require_rank(int index, int least, int most, std::string_view what) const {
  const int rank = input(index).rank();
  if (rank >= least && rank <= most) return;
  const std::string_view bound = least == most ? "" : rank < least ? "at least " : "at most ";
  fail(ErrorKind::kModel, "{} must have rank {}{}, but is {}", what, bound,
       rank < least ? least : most, to_string(input(index)));
}

void ShapeContext::require_same_dtype(int index, int other) const {
  if (input(index).dtype != input(other).dtype) {
    fail(ErrorKind::kModel, "the inputs must have one type, but are {} and {}",
         name_of(input(index).dtype), name_of(input(other).dtype));
  }
}

void ShapeContext::require_float(int index) const {
  if (!is_float(input(index).dtype)) {
    fail(ErrorKind::kModel, "expected a floating-point input, not {}", name_of(input(index).dtype));
  }
}

void ShapeContext::require_index_type(int index) const {
  const DType type = input(index).dtype;
  if (type != DType::kInt32 && type != DType::kInt64) {
    fail(ErrorKind::kModel, "indices must be int32 or int64, not {}", name_of(type));
  }
}

int ShapeContext::axis(std::string_view name, int rank) const {
  const int64_t axis = attributes.integer(name);
  if (normalize_axis(axis, rank) != axis) fail(ErrorKind::kModel, "axis {} is negative", axis);
  return static_cast<int>(axis);
}

void ShapeContext::require(const Dim& holds, std::string_view message, const Dim& a, const Dim& b) {
  if (holds == 0) {
    throw Error(ErrorKind::kModel, fmt::format(fmt::runtime(message), to_string(a), to_string(b)));
  }
  if (!holds.is_constant()) checks_.push_back({holds, message, a, b});
}

Dim ShapeContext::require_equal(const Dim& a, const Dim& b, std::string_view message) {
  require(is_equal(a, b), message, a, b);
  return b.is_constant() || (!a.is_constant() && !a.as_symbol() && b.as_symbol()) ? b : a;
}

void ShapeContext::require_at_most(const Dim& a, const Dim& b, std::string_view message) {
  require(1 - is_less(b, a), message, a, b);
}

namespace {
constexpr std::string_view kNoBroadcast = "sizes {} and {} do not broadcast";
}

Dims ShapeContext::broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Dims result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& size = result[a.size() - b.size() + axis];
    const Dim& other = b[axis];
    if (size == other || other == 1) continue;
    const Dim both = broadcast(size, other);
    const auto fits = [&](const Dim& dim) { return max(is_equal(dim, both), is_equal(dim, 1)); };
    require(min(fits(size), fits(other)), kNoBroadcast, size, other);
    size = both;
  }
  return result;
}

void ShapeContext::require_broadcasts_to(const Dims& from, const Dims& to) {
  if (from.size() > to.size()) {
    fail(ErrorKind::kModel, "shape {} does not broadcast to {}", to_string(from), to_string(to));
  }
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim& target = to[to.size() - from.size() + axis];
    if (from[axis] == target || from[axis] == 1) continue;
    require(max(is_equal(from[axis], target), is_equal(from[axis], 1)), kNoBroadcast, from[axis],
            target);
  }
}

}  // namespace oarlock
