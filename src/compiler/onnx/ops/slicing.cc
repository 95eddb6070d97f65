// Operators that cut tensors apart, join them or pad them.
#include <algorithm>
#include <climits>

#include "compiler/onnx/ops/axes.h"

namespace oarlock::onnx {
namespace {

// No axis is longer, so a larger step also takes one element at most.
constexpr int64_t kLargestStep = int64_t{1} << 48;

struct Interval {
  Dim start;
  Dim count;
};

// 1 if an index counts from the end. No size is negative, which often settles it: beside an axis of
// size 2n - 1, n - 1 is not negative either.
Dim is_negative(const Dim& index, const Dims& sizes) {
  Dim negative = is_less(index, 0);
  const auto rules_out = [&](const Dim& size) {
    return (index - size).lowest() >= 0 || (index * 2 - size).lowest() >= -1;
  };
  return negative.is_constant() || std::ranges::none_of(sizes, rules_out) ? negative : 0;
}

Interval forward_interval(Val x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  const Dim& size = x->dim(axis);
  const auto position = [&](const Dim& index) {
    return select(is_negative(index, x->shape()), max(index + size, 0), min(index, size));
  };
  // The specification recommends INT_MAX for "to the end".
  const Dim last = end == INT_MAX ? size : position(end);
  // Past the end nothing is taken anyway, and the count is simpler if the start is not clamped.
  const Dim first = start.is_constant() && start.constant() >= 0 ? start : position(start);
  const Dim span = first == 0 ? last : max(last - first, 0);
  return {first, ceil_div(span, step)};
}

Interval backward_interval(Val x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  const Dim& size = x->dim(axis);
  const auto position = [&](const Dim& index, int least) {
    return min(select(is_negative(index, x->shape()), max(index + size, least), index), size - 1);
  };
  const Dim first = position(start, 0);
  return {first, ceil_div(max(first - position(end, -1), 0), -step)};
}

Vals lower_slice(NodeContext& c) {
  Val x = c.input(0);
  const bool has_inputs = c.opset() >= 10 || c.has_input(1);
  const Dims starts = has_inputs ? c.dims(1) : to_dims(c.node.attributes.ints("starts"));
  const Dims ends = has_inputs ? c.dims(2) : to_dims(c.node.attributes.ints("ends"));
  const Ints axes = distinct_axes(
      c.ints_or_input("axes", 3).value_or(axis_range(0, std::ssize(starts))), x->rank());
  const Ints steps = c.has_input(4) ? c.constant_ints(4) : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail(ErrorKind::kModel, "there are {} starts, {} ends, {} axes and {} steps", starts.size(),
         ends.size(), axes.size(), steps.size());
  }
  Dims all_starts(x->rank(), 0);
  Dims sizes = x->shape();
  Ints all_steps(x->rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const int64_t step = std::clamp(steps[i], -kLargestStep, kLargestStep);
    if (step == 0) fail(ErrorKind::kModel, "a slice's step cannot be 0");
    const auto [start, count] =
        (step > 0 ? forward_interval : backward_interval)(x, axis, starts[i], ends[i], step);
    sizes[axis] = count;
    if (count != 0) all_starts[axis] = start;
    if (count.highest() > 1) all_steps[axis] = step;
  }
  return {c.b.slice(x, std::move(all_starts), sizes, std::move(all_steps))};
}

Dims split_sizes(NodeContext& c, const Dim& size) {
  if (c.has_input(1) && c.input(1)->type.count() != 0) return c.dims(1);
  if (!c.ints("split").empty()) return to_dims(c.ints("split"));
  const int parts = c.output_count();
  if (c.integer("num_outputs", parts) != parts || parts == 0) {
    fail(ErrorKind::kModel, "num_outputs is {}, but the node has {}", c.integer("num_outputs", 0),
         parts);
  }
  if (c.opset() < 18) return Dims(parts, floor_div(size, parts));
  Dims sizes(parts, ceil_div(size, parts));
  sizes.back() = size - sizes[0] * (parts - 1);
  return sizes;
}

Vals lower_split(NodeContext& c) {
  Val x = c.input(0);
  const int axis = normalize_axis(c.integer("axis", 0), x->rank());
  const Dims sizes = split_sizes(c, x->dim(axis));
  Dims shape = x->shape();
  shape[axis] = 0;
  for (const Dim& size : sizes) shape[axis] = shape[axis] + size;
  if (std::ssize(sizes) != c.output_count() || is_equal(shape[axis], x->dim(axis)) == 0) {
    fail(ErrorKind::kModel, "cannot split axis {} of {} into {} parts of sizes {}", axis,
         to_string(x->type), c.output_count(), to_string(sizes));
  }
  // If the sizes may not add up, this checks at run time that they do.
  x = c.b.reshape(x, shape);
  Vals parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(c.b.slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

Vals lower_concat(NodeContext& c) {
  Vals parts = c.inputs();
  const int64_t axis = c.opset() < 4 ? c.integer("axis", 1) : c.integer("axis");
  // PyTorch joins an empty vector to a tensor of any rank, and exports that as it is.
  const auto is_empty_vector = [](Val part) { return part->shape() == Dims{0}; };
  if (!std::ranges::all_of(parts, is_empty_vector)) std::erase_if(parts, is_empty_vector);
  return {c.b.concat(std::move(parts), axis)};
}

Vals lower_gather(NodeContext& c) {
  return {c.b.gather(c.input(0), c.input(1), c.integer("axis", 0))};
}

// A negative pad crops. The other modes than "constant" draw on what cropping leaves.
Val pad_or_crop(Builder& b, Val x, const Dims& before, const Dims& after, Val fill,
                const std::string& mode) {
  Dims added_before;
  Dims added_after;
  Dims starts;
  Dims kept;
  Dims shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    added_before.push_back(max(before[axis], 0));
    added_after.push_back(max(after[axis], 0));
    starts.push_back(max(-before[axis], 0));
    kept.push_back(x->dim(axis) + min(before[axis], 0) + min(after[axis], 0));
    shape.push_back(x->dim(axis) + before[axis] + after[axis]);
  }
  const Ints steps(x->rank(), 1);
  if (mode != "constant") {
    x = b.slice(x, starts, kept, steps);
    starts.assign(x->rank(), 0);
  }
  return b.slice(b.pad(x, added_before, added_after, fill, mode), starts, shape, steps);
}

Vals lower_pad(NodeContext& c) {
  Val x = c.input(0);
  const std::string mode = c.text("mode", "constant");
  const Dims pads =
      c.opset() >= 11 ? c.dims(1) : to_dims(c.ints(c.has("paddings") ? "paddings" : "pads"));
  const Ints axes =
      c.has_input(3) ? distinct_axes(c.constant_ints(3), x->rank()) : axis_range(0, x->rank());
  if (pads.size() != 2 * axes.size()) {
    fail(ErrorKind::kModel, "there are {} pads for {} axes", pads.size(), axes.size());
  }
  Dims before(x->rank(), 0);
  Dims after(x->rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  Val fill = nullptr;
  if (c.has("value") && x->dtype() != DType::kString) {
    fill = c.b.scalar(x->dtype(), c.number("value"));
  }
  if (mode == "constant" && c.has_input(2) && c.input(2)->type.count() != 0) {
    fill = c.b.reshape(c.input(2), {});
  }
  return {pad_or_crop(c.b, x, before, after, fill, mode)};
}

Vals lower_center_crop_pad(NodeContext& c) {
  Val x = c.input(0);
  const Dims sizes = c.dims(1);
  const Ints axes =
      c.has("axes") ? distinct_axes(c.ints("axes"), x->rank()) : axis_range(0, x->rank());
  if (sizes.size() != axes.size()) {
    fail(ErrorKind::kModel, "there are {} sizes for {} axes", sizes.size(), axes.size());
  }
  Dims before(x->rank(), 0);
  Dims after(x->rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x->dim(axes[i]);
    before[axes[i]] = select(is_less(growth, 0), -floor_div(-growth, 2), floor_div(growth, 2));
    after[axes[i]] = growth - before[axes[i]];
  }
  return {pad_or_crop(c.b, x, before, after, nullptr, "constant")};
}

constexpr OperatorRow kRows[] = {
    {"CenterCropPad", lower_center_crop_pad, "axes"},
    {"Concat", lower_concat, "axis"},
    {"DynamicSlice", lower_slice},
    {"Gather", lower_gather, "axis"},
    {"Pad", lower_pad, "mode paddings pads value"},
    {"Slice", lower_slice, "axes ends starts"},
    {"Split", lower_split, "axis num_outputs split"},
};

}  // namespace

OperatorRows slicing_operators() { return kRows; }

}  // namespace oarlock::onnx
