// The window of a convolution or a pooling, as a node's attributes describe it.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

enum class AutoPad : uint8_t { kExplicit, kSameUpper, kSameLower };

// Each list has an entry for each spatial axis.
struct SlidingWindow {
  // With the explicit pads. `kernel` must agree with the attribute kernel_shape, if there is one.
  SlidingWindow(const NodeContext& c, Ints kernel);

  int rank() const { return static_cast<int>(kernel.size()); }
  int64_t extent(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  // Sets the pads that auto_pad asks for, to slide over `image`, which is [N, C, S...].
  void pad_for(Val image);
  // Shares `total` between the two ends of an axis.
  void split_padding(int axis, const Dim& total);
  // How many windows there are along an axis of that size. With `ceil_mode` the last may overhang.
  Dim count(int axis, const Dim& size, bool ceil_mode = false) const;

  // For the primitives: kernel, strides and dilations; the pads before, then those after.
  Attributes attributes() const;
  Dims pads() const;

  Ints kernel;
  Ints strides;
  Ints dilations;
  Dims before;
  Dims after;
  AutoPad auto_pad = AutoPad::kExplicit;
};

// The attribute `name`, which must have `count` values; if it is absent, that many of `fallback`.
Ints per_axis_attribute(const NodeContext& c, std::string_view name, size_t count,
                        int64_t fallback);

}  // namespace oarlock::onnx
