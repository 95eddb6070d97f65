// Convolution and its transpose. The primitives are channels-last; the passes cancel the moves.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/sliding_window.h"
#include "compiler/onnx/ops/widening.h"
#include "program/primitives/window.h"

namespace oarlock::onnx {
namespace {

SlidingWindow window_of_weight(const NodeContext& c) {
  Val x = input_of_rank_at_least(c, 0, 3);
  if (c.input(1)->rank() != x->rank()) {
    fail(ErrorKind::kModel, "the weight {} does not suit the input {}", to_string(c.input(1)->type),
         to_string(x->type));
  }
  const Ints shape = c.fixed_shape(1);
  return {c, {shape.begin() + 2, shape.end()}};
}

// From a wide, channels-last result without its bias.
Vals finish(NodeContext& c, Val y) {
  if (c.has_input(2)) y = c.b.add(y, wide_input(c, 2, {y->dim(-1)}));
  return {c.b.move_axis(c.b.cast(y, c.input(0)->dtype()), -1, 1)};
}

Vals lower_conv(NodeContext& c) {
  Builder& b = c.b;
  SlidingWindow window = window_of_weight(c);
  window.pad_for(c.input(0));
  Ints taps_first = axis_range(2, window.rank() + 2);
  taps_first.insert(taps_first.end(), {1, 0});
  Val x = widen(b, b.move_axis(c.input(0), 1, -1));
  Val w = b.transpose(widen(b, c.input(1)), taps_first);
  Attributes attributes = window.attributes();
  attributes.set("groups", c.integer("group", 1));
  attributes.set("channels", c.fixed_size(1, 0));
  attributes.set("weights", "plain");
  return finish(c, b.apply(prim::kConv, {x, w}, std::move(attributes), window.pads()));
}

// What each position of x [N, S..., C] adds to each tap: [N, S..., taps, O], from w [C, O / G,
// taps].
Val spread_over_taps(Builder& b, Val x, Val w, int64_t groups) {
  const Dims positions = sizes_between(x, 0, x->rank() - 1);
  const Dim inputs = floor_div(w->dim(0), groups);
  const Dim& outputs = w->dim(1);
  const Dim& taps = w->dim(2);
  Val columns = nullptr;
  if (inputs == 1) {
    columns = b.mul(b.reshape(x, joined(positions, {1, groups, 1})), b.move_axis(w, 2, 0));
  } else if (groups == 1) {
    columns = b.matmul(x, b.reshape(b.move_axis(w, 2, 1), {inputs, taps * outputs}));
  } else {
    const Dim rows = product(positions);
    Val products = b.matmul(b.move_axis(b.reshape(x, {rows, groups, inputs}), 1, 0),
                            b.reshape(b.move_axis(w, 2, 1), {groups, inputs, taps * outputs}));
    columns = b.move_axis(b.reshape(products, {groups, rows, taps, outputs}), 0, 2);
  }
  return b.reshape(columns, joined(positions, {taps, outputs * groups}));
}

// The spatial sizes of a transposed convolution's result. Sets the pads that lead to them.
Dims transposed_sizes(const NodeContext& c, SlidingWindow& window) {
  const size_t rank = window.kernel.size();
  const Ints extra = per_axis_attribute(c, "output_padding", rank, 0);
  Ints wanted = c.ints("output_shape");
  // Some exporters put the batch and the channels in front.
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != rank) {
    fail(ErrorKind::kModel, "output_shape must have {} values, not {}", rank, wanted.size());
  }
  Dims sizes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim& size = c.input(0)->dim(axis + 2);
    const Dim full = (size - 1) * window.strides[axis] + window.extent(axis) + extra[axis];
    if (window.auto_pad != AutoPad::kExplicit) {
      sizes.push_back(wanted.empty() ? size * window.strides[axis] : wanted[axis]);
      window.split_padding(axis, full - sizes.back());
    } else if (!wanted.empty()) {
      sizes.emplace_back(wanted[axis]);
      window.split_padding(axis, max(full - sizes.back(), 0));
    } else {
      sizes.push_back(full - window.before[axis] - window.after[axis]);
    }
  }
  return sizes;
}

Val overlap_add(Builder& b, Val columns, const SlidingWindow& window, const Dims& sizes) {
  return b.apply(prim::kOverlapAdd, {columns}, window.attributes(), joined(window.before, sizes));
}

Vals lower_conv_transpose(NodeContext& c) {
  Builder& b = c.b;
  SlidingWindow window = window_of_weight(c);
  const int64_t groups = c.integer("group", 1);
  const int64_t channels = c.fixed_size(1, 0);
  if (groups < 1 || channels % groups != 0) {
    fail(ErrorKind::kModel, "{} input channels do not divide into {} groups", channels, groups);
  }
  if (is_equal(c.input(0)->dim(1), channels) == 0) {
    fail(ErrorKind::kModel, "the input has {} channels, but the weight expects {}",
         to_string(c.input(0)->dim(1)), channels);
  }
  const Dims sizes = transposed_sizes(c, window);
  Val x = widen(b, b.move_axis(c.input(0), 1, -1));
  Val w = merge_axes_from(b, widen(b, c.input(1)), 2);
  return finish(c, overlap_add(b, spread_over_taps(b, x, w, groups), window, sizes));
}

Vals lower_col2im(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  const Dims sizes = c.dims(1);
  const SlidingWindow window(c, c.constant_ints(2));
  if (x->rank() != 3 || std::ssize(sizes) != window.rank()) {
    fail(ErrorKind::kModel, "cannot fold {} into an image of {} axes with blocks of {} axes",
         to_string(x->type), sizes.size(), window.rank());
  }
  const Dim taps = product(to_dims(window.kernel));
  const Dim channels = floor_div(x->dim(1), taps);
  Dims places;
  for (int axis = 0; axis < window.rank(); ++axis)
    places.push_back(window.count(axis, sizes[axis]));
  x = with_shape(b, x, {x->dim(0), channels * taps, product(places)}, "the input");
  const Dims shape = joined({x->dim(0), channels, taps}, places);
  Val wide = is_float(x->dtype()) ? x : b.cast(x, DType::kFloat64);
  Val columns = b.move_axis(b.move_axis(b.reshape(wide, shape), 2, -1), 1, -1);
  return {b.move_axis(b.cast(overlap_add(b, columns, window, sizes), x->dtype()), -1, 1)};
}

constexpr OperatorRow kRows[] = {
    {"Col2Im", lower_col2im, "dilations pads strides"},
    {"Conv", lower_conv, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", lower_conv_transpose,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
};

}  // namespace

OperatorRows convolution_operators() { return kRows; }

}  // namespace oarlock::onnx
