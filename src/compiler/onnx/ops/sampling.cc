// Operators that read an image at computed places.
#include "program/primitives/sampling.h"

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"
#include "compiler/onnx/ops/sliding_window.h"

namespace oarlock::onnx {
namespace {

Dims spatial_sizes(Val image) { return sizes_between(image, 2, image->rank()); }

Vals lower_grid_sample(NodeContext& c) {
  Builder& b = c.b;
  Val x = input_of_rank_at_least(c, 0, 3);
  Val grid = input_of_rank(c, 1, x->rank());
  const int axes = x->rank() - 2;
  std::string mode = choice(c, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.erase(0, 2);
  const bool align_corners = c.flag("align_corners");
  const bool is_wide = x->dtype() != DType::kFloat32 && size_of(x->dtype()) >= sizeof(float);
  const DType real = is_wide ? DType::kFloat64 : DType::kFloat32;

  const Dims places(grid->shape().begin() + 1, grid->shape().end() - 1);
  grid = with_shape(b, grid, joined({grid->dim(0)}, places, {axes}), "the grid");
  // The grid names the last axis first, and spans each from -1 to 1.
  Val points = b.reshape(b.cast(grid, real), {grid->dim(0), product(places), axes});
  points = b.add(b.slice(points, 2, axes - 1, axes, -1), 1);
  Val sizes = b.cast(b.from_dims(spatial_sizes(x)), real);
  points = align_corners ? b.mul(b.mul(points, 0.5), b.sub(sizes, 1))
                         : b.mul(b.sub(b.mul(points, sizes), 1), 0.5);
  Val y = b.apply(prim::kSample, {b.move_axis(b.cast(x, real), 1, -1), points},
                  {{"mode", mode},
                   {"padding", c.text("padding_mode", "zeros")},
                   {"align_corners", int64_t{align_corners}}});
  y = b.reshape(y, joined({y->dim(0)}, places, {x->dim(1)}));
  return {b.cast(b.move_axis(y, -1, 1), x->dtype())};
}

Vals lower_affine_grid(NodeContext& c) {
  Builder& b = c.b;
  const Dims size = c.dims(1);
  const int axes = static_cast<int>(size.size()) - 2;
  if (axes < 1) fail(ErrorKind::kModel, "the size must have a batch, channels and spatial axes");
  Val theta = wide_input(c, 0, {c.input(0)->dim(0), axes, axes + 1});
  // Each column of theta, as [N, 1..., axes].
  const auto column = [&](int index) {
    return b.reshape(b.slice(theta, 2, index, 1), joined({theta->dim(0)}, Dims(axes, 1), {axes}));
  };
  Val grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& count = size[2 + axis];
    const auto real = [&](const Dim& value) { return b.from_dim(value, theta->dtype()); };
    Val twice = b.mul(b.cast(b.iota(count, 1 + axis, axes + 2), theta->dtype()), 2);
    Val along = c.flag("align_corners") ? b.sub(b.div(twice, real(max(count - 1, 1))), 1)
                                        : b.div(b.sub(twice, real(count - 1)), real(count));
    grid = b.add(grid, b.mul(along, column(axes - 1 - axis)));
  }
  return {b.cast(grid, c.input(0)->dtype())};
}

Val pool_boxes(const NodeContext& c, Val boxes, Val images, Attributes attributes) {
  Builder& b = c.b;
  Val x = b.move_axis(widen(b, input_of_rank(c, 0, 4)), 1, 3);
  images = b.cast(images, DType::kInt64);
  // The kernel checks these, but does not run if there are no channels.
  if (x->dim(3).lowest() == 0) images = checked_below(b, images, x->dim(0), "batch index");
  Val y = b.apply(prim::kBoxPool, {x, boxes, images}, std::move(attributes));
  return b.cast(b.move_axis(y, 3, 1), c.input(0)->dtype());
}

Vals lower_roi_align(NodeContext& c) {
  Builder& b = c.b;
  Val boxes = b.mul(wide_input(c, 1, {c.input(1)->dim(0), 4}), c.number("spatial_scale", 1));
  const std::string transform =
      choice(c, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  if (c.opset() >= 16 && transform == "half_pixel") {
    boxes = b.sub(boxes, 0.5);
  } else {
    Val starts = b.slice(boxes, 1, 0, 2);
    boxes = b.concat({starts, b.max(b.slice(boxes, 1, 2, 2), b.add(starts, 1))}, 1);
  }
  return {pool_boxes(c, boxes, c.input(2),
                     {{"kind", choice(c, "mode", {"avg", "max"}) == "avg" ? "mean" : "max"},
                      {"rows", c.integer("output_height", 1)},
                      {"columns", c.integer("output_width", 1)},
                      {"samples", c.integer("sampling_ratio", 0)}})};
}

Vals lower_max_roi_pool(NodeContext& c) {
  Builder& b = c.b;
  const Ints shape = c.ints("pooled_shape");
  if (shape.size() != 2) fail(ErrorKind::kModel, "pooled_shape must have a height and a width");
  Val rois = wide_input(c, 1, {c.input(1)->dim(0), 5});
  Val boxes = b.mul(b.slice(rois, 1, 1, 4), c.number("spatial_scale", 1));
  // Halves round away from zero.
  Val whole = b.map(ScalarOp::kFloor, {b.add(b.map(ScalarOp::kAbs, {boxes}), 0.5)});
  boxes = b.mul(whole, b.map(ScalarOp::kSign, {boxes}));
  return {pool_boxes(c, boxes, pick(b, rois, 1, 0),
                     {{"kind", "element_max"},
                      {"rows", shape[0]},
                      {"columns", shape[1]},
                      {"samples", int64_t{0}}})};
}

// Where the taps of an ordinary convolution lie: [outputs..., kernel..., axes].
Val regular_taps(Builder& b, const SlidingWindow& window, const Dims& outputs, DType dtype) {
  const int axes = window.rank();
  const auto spaced = [&](const Dim& count, int along, int64_t step) {
    return b.mul(b.cast(b.iota(count, along, 2 * axes), dtype), static_cast<double>(step));
  };
  Vals coordinates;
  for (int axis = 0; axis < axes; ++axis) {
    Val starts = b.sub(spaced(outputs[axis], axis, window.strides[axis]),
                       b.from_dim(window.before[axis], dtype));
    Val taps = b.add(starts, spaced(window.kernel[axis], axes + axis, window.dilations[axis]));
    coordinates.push_back(b.broadcast(taps, joined(outputs, to_dims(window.kernel))));
  }
  return stack(b, coordinates, -1);
}

// Samples every tap, and multiplies the samples by the weights.
Vals lower_deform_conv(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank_at_least(c, 0, 3));
  const int axes = x->rank() - 2;
  const int64_t groups = positive_integer(c, "group", 1);
  const int64_t parts = positive_integer(c, "offset_group", 1);
  const Dim batch = x->dim(0);
  const Dim channels = x->dim(1);
  const Dim filters = input_of_rank(c, 1, x->rank())->dim(0);
  const Dims sizes = spatial_sizes(x);
  const Ints weight_shape = c.fixed_shape(1);
  const SlidingWindow window(c, {weight_shape.begin() + 2, weight_shape.end()});
  const Dims kernel = to_dims(window.kernel);
  Dims outputs;
  for (int axis = 0; axis < axes; ++axis) outputs.push_back(window.count(axis, sizes[axis]));
  Val regular = regular_taps(b, window, outputs, x->dtype());
  const Dim taps = product(kernel);
  const Dim places = product(outputs);

  Val offsets = required_wide_input(c, 2, joined({batch, parts * taps * axes}, outputs));
  offsets = b.move_axis(b.reshape(offsets, {batch * parts, taps, axes, places}), 3, 1);
  Val points = b.add(offsets, b.reshape(regular, {places, taps, axes}));
  const Dim part_channels = floor_div(channels, parts);
  Val images = b.move_axis(b.reshape(x, joined({batch * parts, part_channels}, sizes)), 1, -1);
  Val samples =
      b.apply(prim::kSample, {images, b.reshape(points, {batch * parts, places * taps, axes})},
              {{"mode", "linear"}, {"padding", "zeros"}});
  samples = b.reshape(samples, {batch, parts, places, taps, part_channels});
  if (Val mask = wide_input(c, 4, joined({batch, parts * taps}, outputs))) {
    samples = b.mul(samples, b.move_axis(b.reshape(mask, {batch, parts, taps, places, 1}), 3, 2));
  }

  const Dim group_channels = floor_div(channels, groups);
  const Dim group_filters = floor_div(filters, groups);
  samples = b.reshape(b.move_axis(samples, 1, 3), {batch * places, taps, groups, group_channels});
  samples = b.reshape(b.move_axis(samples, 2, 0), {groups, batch * places, taps * group_channels});
  Val w = wide_input(c, 1, joined({filters, group_channels}, kernel));
  w = b.transpose(b.reshape(w, {groups, group_filters, group_channels, taps}), {0, 3, 2, 1});
  Val y = b.matmul(samples, b.reshape(w, {groups, taps * group_channels, group_filters}));
  y = b.reshape(b.move_axis(y, 0, 1), joined({batch}, outputs, {filters}));
  y = add_optional(b, y, wide_input(c, 3, {filters}));
  return {b.cast(b.move_axis(y, -1, 1), c.input(0)->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"GridSample", lower_grid_sample, "align_corners mode padding_mode"},
    {"AffineGrid", lower_affine_grid, "align_corners"},
    {"RoiAlign", lower_roi_align,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"MaxRoiPool", lower_max_roi_pool, "pooled_shape spatial_scale"},
    {"DeformConv", lower_deform_conv, "dilations group kernel_shape offset_group pads strides"},
};

}  // namespace

OperatorRows sampling_operators() { return kRows; }

}  // namespace oarlock::onnx
