// Operators that reshape, reorder or repeat a whole tensor.
#include <algorithm>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"

namespace oarlock::onnx {
namespace {

// Whether a symbolic entry of a new shape is one of the factors that the tensor's size is made of.
// Then it is not -1, and it is 0 only for an empty tensor, where the size itself is what is meant.
bool is_factor_of(const Dim& entry, const Dim& count) {
  return !entry.is_constant() && count != 0 && entry.estimate() > 0 && exact_div(count, entry);
}

// Applies the rules for 0 and -1, and keeps every size that they cannot touch as it is.
Dims resolve_shape(Val x, const Dims& requested, bool allow_zero) {
  const auto wildcards = std::ranges::count(requested, Dim(-1));
  if (wildcards > 1) fail(ErrorKind::kModel, "{} has more than one -1", to_string(requested));
  const Dim count = x->type.count();
  Dims shape = requested;
  Dims is_wildcard(shape.size(), 0);
  // An axis that stays as it is counts on neither side, so that an empty one decides nothing.
  Dims have = x->shape();
  Dim given = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& entry = requested[axis];
    if (!is_factor_of(entry, count)) {
      if (wildcards == 0 || entry == -1) is_wildcard[axis] = is_equal(entry, -1);
      if (!allow_zero && axis < have.size()) {
        shape[axis] = select(entry, entry, have[axis]);
      } else if (!allow_zero && entry == 0) {
        fail(ErrorKind::kModel, "the 0 at index {} of {} has no size to copy from {}", axis,
             to_string(requested), to_string(x->type));
      }
    }
    Dim stays = 0;
    if (axis < have.size()) {
      // Sizes are compared at run time only where the entry is not a plain size anyway.
      stays = !is_wildcard[axis].is_constant() ? is_equal(shape[axis], have[axis])
                                               : Dim(shape[axis] == have[axis]);
      have[axis] = select(stays, 1, have[axis]);
    }
    given = given * select(max(stays, is_wildcard[axis]), 1, shape[axis]);
  }
  const Dim rest = floor_div(product(have), given);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = select(is_wildcard[axis], rest, shape[axis]);
  }
  return shape;
}

Vals lower_reshape(NodeContext& c) {
  Val x = c.input(0);
  const Dims requested = c.opset() < 5 ? to_dims(c.ints("shape")) : c.dims(1);
  return {c.b.reshape(x, resolve_shape(x, requested, c.flag("allowzero")))};
}

Vals lower_flatten(NodeContext& c) {
  Val x = c.input(0);
  const int64_t axis = c.integer("axis", 1);
  const int split = axis == x->rank() ? x->rank() : normalize_axis(axis, x->rank());
  return {c.b.reshape(
      x, {product(sizes_between(x, 0, split)), product(sizes_between(x, split, x->rank()))})};
}

Vals lower_squeeze(NodeContext& c) {
  Val x = c.input(0);
  Ints axes = c.ints_or_input("axes", 1).value_or(Ints{});
  if (axes.empty() && !c.has_input(1)) {
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (is_equal(x->dim(axis), 1) != 0 && c.fixed_size(0, axis) == 1) axes.push_back(axis);
    }
  }
  // A reshape compares only the numbers of elements, which says nothing if there are none.
  Dims shape = x->shape();
  for (const int64_t axis : axes) {
    Dim& size = shape[normalize_axis(axis, x->rank())];
    if (!size.is_constant()) size = 1;
  }
  return {c.b.squeeze(with_shape(c.b, x, shape, "the input"), axes)};
}

Vals lower_unsqueeze(NodeContext& c) {
  const std::optional<Ints> axes = c.ints_or_input("axes", 1);
  if (!axes) fail(ErrorKind::kModel, "the axes are missing");
  return {c.b.unsqueeze(c.input(0), *axes)};
}

Vals lower_transpose(NodeContext& c) {
  Val x = c.input(0);
  Ints perm = c.ints("perm");
  if (!c.has("perm")) {
    perm = axis_range(0, x->rank());
    std::ranges::reverse(perm);
  }
  return {c.b.transpose(x, std::move(perm))};
}

Vals lower_expand(NodeContext& c) {
  Val x = c.input(0);
  Dims shape = c.dims(1);
  if (std::ssize(shape) < x->rank()) shape.insert(shape.begin(), x->rank() - shape.size(), 1);
  Dims checked = shape;
  for (int back = 1; back <= x->rank(); ++back) {
    const Dim& size = x->dim(-back);
    const size_t axis = shape.size() - back;
    const Dim entry = shape[axis];
    if (size == 1) continue;
    checked[axis] = select(is_equal(entry, 1), size, entry);
    shape[axis] =
        entry.is_constant() || entry.lowest() < 0 ? checked[axis] : broadcast(size, entry);
  }
  // broadcast() gives sizes that later ones can be seen to equal, but takes it on trust that its
  // operands agree. Where they may not, the first view checks that.
  return {c.b.broadcast(c.b.broadcast(x, std::move(checked)), std::move(shape))};
}

Vals lower_tile(NodeContext& c) {
  Val x = c.input(0);
  if (c.has_input(2)) fail(ErrorKind::kModel, "the form of opsets before 6 is not supported");
  const Dims repeats = c.dims(1);
  if (std::ssize(repeats) != x->rank()) {
    fail(ErrorKind::kModel, "there are {} repeats for {}", repeats.size(), to_string(x->type));
  }
  Dims spaced;
  Dims repeated;
  Dims shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim& size = x->dim(axis);
    shape.push_back(size * repeats[axis]);
    if (repeats[axis] != 1 && size != 1) {
      spaced.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    spaced.push_back(size);
    repeated.push_back(size == 1 ? repeats[axis] : size);
  }
  return {c.b.reshape(c.b.broadcast(c.b.reshape(x, spaced), repeated), shape)};
}

struct Blocks {
  Val image;
  Dim side;
  bool channel_first;  // CRD: in the depth, the channel varies slowest.
};

Blocks read_blocks(const NodeContext& c) {
  return {input_of_rank(c, 0, 4), positive_integer(c, "blocksize"),
          choice(c, "mode", {"DCR", "CRD"}) == "CRD"};
}

Vals lower_depth_to_space(NodeContext& c) {
  const auto [x, side, channel_first] = read_blocks(c);
  const Dim channels = floor_div(x->dim(1), side * side);
  Dims split{x->dim(0), side, side, channels, x->dim(2), x->dim(3)};
  if (channel_first) std::swap(split[1], split[3]);
  Val whole =
      with_shape(c.b, x, {x->dim(0), channels * side * side, x->dim(2), x->dim(3)}, "the input");
  Val moved = c.b.transpose(c.b.reshape(whole, split),
                            channel_first ? Ints{0, 1, 4, 2, 5, 3} : Ints{0, 3, 4, 1, 5, 2});
  return {c.b.reshape(moved, {x->dim(0), channels, x->dim(2) * side, x->dim(3) * side})};
}

Vals lower_space_to_depth(NodeContext& c) {
  const auto [x, side, channel_first] = read_blocks(c);
  const Dim height = floor_div(x->dim(2), side);
  const Dim width = floor_div(x->dim(3), side);
  Val whole = with_shape(c.b, x, {x->dim(0), x->dim(1), height * side, width * side}, "the input");
  Val moved = c.b.transpose(c.b.reshape(whole, {x->dim(0), x->dim(1), height, side, width, side}),
                            channel_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return {c.b.reshape(moved, {x->dim(0), x->dim(1) * side * side, height, width})};
}

constexpr OperatorRow kRows[] = {
    {"DepthToSpace", lower_depth_to_space, "blocksize mode"},
    {"Expand", lower_expand},
    {"Flatten", lower_flatten, "axis"},
    {"Reshape", lower_reshape, "allowzero shape"},
    {"SpaceToDepth", lower_space_to_depth, "blocksize mode"},
    {"Squeeze", lower_squeeze, "axes"},
    {"Tile", lower_tile},
    {"Transpose", lower_transpose, "perm"},
    {"Unsqueeze", lower_unsqueeze, "axes"},
};

}  // namespace

OperatorRows reshaping_operators() { return kRows; }

}  // namespace oarlock::onnx
