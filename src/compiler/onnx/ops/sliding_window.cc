#include "compiler/onnx/ops/sliding_window.h"

#include "base/text.h"
#include "program/primitives/window.h"

namespace oarlock::onnx {

Ints per_axis_attribute(const NodeContext& c, std::string_view name, size_t count,
                        int64_t fallback) {
  Ints values = c.ints(name);
  if (values.empty()) values.assign(count, fallback);
  if (values.size() != count) {
    fail(ErrorKind::kModel, "'{}' must have {} values, but is [{}]", name, count, join(values));
  }
  return values;
}

SlidingWindow::SlidingWindow(const NodeContext& c, Ints kernel_shape)
    : kernel(std::move(kernel_shape)),
      strides(per_axis_attribute(c, "strides", kernel.size(), 1)),
      dilations(per_axis_attribute(c, "dilations", kernel.size(), 1)) {
  prim::check_window(attributes(), rank());
  if (const Ints declared = c.ints("kernel_shape"); !declared.empty() && declared != kernel) {
    fail(ErrorKind::kModel, "kernel_shape is [{}], but the weight's is [{}]", join(declared),
         join(kernel));
  }
  const std::string mode = c.text("auto_pad", "NOTSET");
  Ints explicit_pads(2 * kernel.size(), 0);
  if (mode == "NOTSET" || mode.empty()) {
    explicit_pads = per_axis_attribute(c, "pads", 2 * kernel.size(), 0);
  } else if (mode == "SAME_UPPER") {
    auto_pad = AutoPad::kSameUpper;
  } else if (mode == "SAME_LOWER") {
    auto_pad = AutoPad::kSameLower;
  } else if (mode != "VALID") {
    fail(ErrorKind::kModel, "auto_pad must be NOTSET, SAME_UPPER, SAME_LOWER or VALID, not '{}'",
         mode);
  }
  before.assign(explicit_pads.begin(), explicit_pads.begin() + rank());
  after.assign(explicit_pads.begin() + rank(), explicit_pads.end());
}

void SlidingWindow::pad_for(Val image) {
  if (image->rank() != rank() + 2) {
    fail(ErrorKind::kModel, "a window over {} axes does not suit the input {}", rank(),
         to_string(image->type));
  }
  if (auto_pad == AutoPad::kExplicit) return;
  for (int axis = 0; axis < rank(); ++axis) {
    const Dim& size = image->dim(axis + 2);
    const Dim covered = (ceil_div(size, strides[axis]) - 1) * strides[axis] + extent(axis);
    split_padding(axis, max(covered - size, 0));
  }
}

void SlidingWindow::split_padding(int axis, const Dim& total) {
  const Dim half = floor_div(total, 2);
  const Dim rest = floor_div(total + 1, 2);
  before[axis] = auto_pad == AutoPad::kSameUpper ? half : rest;
  after[axis] = total - before[axis];
}

Dim SlidingWindow::count(int axis, const Dim& size, bool ceil_mode) const {
  const Dim stride = strides[axis];
  if (auto_pad != AutoPad::kExplicit) return ceil_div(size, stride);
  const Dim room = size + before[axis] + after[axis] - extent(axis);
  if (!ceil_mode) return floor_div(room, stride) + 1;
  // A last window that would start in the padding after the input is dropped.
  const Dim last = ceil_div(room, stride);
  return last + is_less(last * stride, size + before[axis]);
}

Attributes SlidingWindow::attributes() const {
  return {{"kernel", kernel}, {"strides", strides}, {"dilations", dilations}};
}

Dims SlidingWindow::pads() const {
  Dims both = before;
  both.insert(both.end(), after.begin(), after.end());
  return both;
}

}  // namespace oarlock::onnx
