// How a matrix of floats is rounded to 4 or 8 bits. No state, so thread-safe.
//
// Two weights take the place of one named W: "W#quantized", packed as prim::NarrowFormat says, and
// "W#quantization", which describes it. So a program can round another W when it is given one.
#pragma once

#include <optional>
#include <string>

#include "core/tensor.h"
#include "program/primitives/narrow.h"

namespace oarlock {

constexpr std::string_view kQuantizedSuffix = "#quantized";
constexpr std::string_view kQuantizationSuffix = "#quantization";

struct Quantization {
  Layout original;     // A matrix of float32, float16 or bfloat16.
  int depth_axis = 0;  // The blocks lie along it.
  prim::NarrowFormat format;

  // `element` is uint4 or uint8. None if the matrix would be no smaller, or if it holds a number
  // that is not finite or might not stay so.
  static std::optional<Quantization> choose(const Tensor& matrix, int depth_axis, DType element);

  // "W#quantization". One that makes no sense is a model error.
  static Quantization from_tensor(const Tensor& tensor);
  Tensor to_tensor() const;

  int64_t depth() const { return original.dim(depth_axis); }
  int64_t columns() const { return original.dim(1 - depth_axis); }
  Layout packed() const;

  // Whether the scales can express another matrix of the original's type and shape.
  bool can_hold(const Tensor& matrix) const;
  // "W#quantized". The matrix is on the host, and may be misaligned.
  Tensor apply(const Tensor& matrix) const;
};

}  // namespace oarlock
