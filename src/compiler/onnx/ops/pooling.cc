// Pooling over windows. The primitive is channels-last; the passes cancel the moves.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"
#include "compiler/onnx/ops/sliding_window.h"
#include "compiler/onnx/ops/widening.h"
#include "program/primitives/window.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

SlidingWindow pooling_window(const NodeContext& c) {
  SlidingWindow window(c, c.node.attributes.ints("kernel_shape"));
  window.pad_for(input_of_rank_at_least(c, 0, 3));
  return window;
}

Val pool(NodeContext& c, const SlidingWindow& window, Val x, const std::string& kind) {
  Dims dims = window.pads();
  for (int axis = 0; axis < window.rank(); ++axis) {
    dims.push_back(window.count(axis, x->dim(axis + 2), c.flag("ceil_mode")));
  }
  Attributes attributes = window.attributes();
  attributes.set("kind", kind);
  if (c.flag("count_include_pad")) attributes.set("count_padding", int64_t{1});
  Val y = c.b.apply(prim::kPool, {c.b.move_axis(x, 1, -1)}, std::move(attributes), std::move(dims));
  return c.b.move_axis(y, -1, 1);
}

// Where in the flattened spatial axes of `x` each of the maxima `y` first occurs in its window.
// The windows are laid out as [N, C, S1', K1, S2', K2, ...].
Val positions_of_maxima(Builder& b, const SlidingWindow& window, Val x, Val y) {
  const int rank = 2 + 2 * window.rank();
  Val windows = x;
  Val position = b.scalar(DType::kInt64, 0);
  Val inside = b.scalar(DType::kBool, 1);
  Ints tap_axes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const auto multiples = [&](const Dim& count, int64_t step, int along) {
      return b.mul(b.iota(count, along, 2), b.from_dim(step));
    };
    Val size = b.from_dim(x->dim(axis + 2));
    Val starts = b.sub(multiples(y->dim(axis + 2), window.strides[axis], 0),
                       b.from_dim(window.before[axis]));
    Val index = b.add(starts, multiples(window.kernel[axis], window.dilations[axis], 1));
    Val clamped = b.min(b.max(index, 0), b.sub(size, 1));
    const int at = 2 + 2 * axis;
    windows = b.gather(windows, clamped, at);
    inside = b.map(kAnd, {inside, align_with_axis(b, b.equal(index, clamped), at, rank)});
    position = b.add(b.mul(position, size), align_with_axis(b, clamped, at, rank));
    tap_axes.push_back(at + 1);
  }
  Val is_nan = b.map(kNot, {b.equal(windows, windows)});
  Val is_maximum = b.map(kOr, {b.equal(windows, b.unsqueeze(y, tap_axes)), is_nan});
  Val last = b.from_dim(product(sizes_between(x, 2, x->rank())) - 1);
  return b.reduce("min", b.where(b.map(kAnd, {inside, is_maximum}), position, last), tap_axes,
                  false);
}

Val to_column_major(Builder& b, Val position, const Dims& sizes) {
  Val result = b.scalar(DType::kInt64, 0);
  for (auto axis = sizes.rbegin(); axis != sizes.rend(); ++axis) {
    Val size = b.from_dim(*axis);
    result = b.add(b.mul(result, size), b.map(kMod, {position, size}));
    position = b.div(position, size);
  }
  return result;
}

Vals lower_max_pool(NodeContext& c) {
  Builder& b = c.b;
  const SlidingWindow window = pooling_window(c);
  Val x = c.input(0);
  Val y = pool(c, window, x, "max");
  if (!c.wants_output(1)) return {y};
  const Dims sizes = sizes_between(x, 2, x->rank());
  Val position = positions_of_maxima(b, window, x, y);
  if (c.flag("storage_order")) position = to_column_major(b, position, sizes);
  Val plane = b.reshape(b.iota(x->dim(0) * x->dim(1)), {x->dim(0), x->dim(1)});
  Val offset = b.mul(align_with_axis(b, plane, 0, x->rank()), b.from_dim(product(sizes)));
  return {y, b.add(offset, position)};
}

Vals lower_average_pool(NodeContext& c) { return {pool(c, pooling_window(c), c.input(0), "mean")}; }

Vals lower_lp_pool(NodeContext& c) {
  Builder& b = c.b;
  const double p = lp_exponent(c);
  Val x = widen(b, c.input(0));
  Val powers = p == 2 ? b.mul(x, x) : b.map(kPow, {b.map(kAbs, {x}), p});
  Val sums = pool(c, pooling_window(c), powers, "sum");
  return {b.cast(p == 2 ? b.map(kSqrt, {sums}) : b.map(kPow, {sums, 1 / p}), c.input(0)->dtype())};
}

Dims unpooled_shape(NodeContext& c, Val x) {
  if (c.has_input(2)) return c.dims(2);
  const SlidingWindow window = pooling_window(c);
  Dims shape = x->shape();
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * window.strides[axis] + window.extent(axis) -
                      window.before[axis] - window.after[axis];
  }
  return shape;
}

Vals lower_max_unpool(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  const Dims shape = unpooled_shape(c, x);
  Val zeros = b.full({product(shape)}, x->dtype(), 0);
  Val indices = checked_below(b, flatten(b, c.input(1)), product(shape), "index");
  return {b.reshape(scatter_elements(b, zeros, indices, flatten(b, x), 0), shape)};
}

constexpr OperatorRow kRows[] = {
    {"AveragePool", lower_average_pool,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"LpPool", lower_lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", lower_max_pool,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxUnpool", lower_max_unpool, "kernel_shape pads strides"},
};

}  // namespace

OperatorRows pooling_operators() { return kRows; }

}  // namespace oarlock::onnx
