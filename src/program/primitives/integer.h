// 8-bit products together with their zero points and scales, and the quantising that feeds them.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

constexpr bool is_byte(DType dtype) { return dtype == DType::kUInt8 || dtype == DType::kInt8; }

// (a: uint8 or int8 [..., K], b: int8 [ceil(N / 16), ceil(K / 4), 16, 4], a_zero, b_zero,
// bias, ...) -> [..., N]; dims: K, N; dtype: that of the result.
//
// b is packed as for kByteMatMul. It may have leading axes, which are then those of a [..., M, K].
// a_zero is a scalar of a's type, and b_zero and bias are int32. These two, and the float32 scales
// and offsets, are scalars, or vectors of 1 or N elements. With s the exact sum of
// (a - a_zero)(b - b_zero) plus the bias, which wraps, the result is by dtype:
//   int32: s.
//   float32, (..., scales, extra...): float(s) * scale. epilogue (optional): as for kMatMul.
//   uint8 or int8, (..., scales, offsets); zero_point; lower; upper:
//     min(max(rint(float(s) * scale + offset) + zero_point, lower), upper). NaN gives `lower`.
extern const Primitive kIntegerMatMul;

// The numbers of its inputs.
struct IntegerMatMulInput {
  enum : uint8_t { kLeft, kRight, kLeftZero, kRightZeros, kBias, kScales, kOffsets };
  static constexpr int kFirstExtra = kOffsets;
};

// (x: float32) -> (codes: uint8, scale: float32 [], zero_point: uint8 []). As ONNX's
// DynamicQuantizeLinear. If x is all zeros the scale is 1, and if it holds NaN so does the scale.
extern const Primitive kDynamicQuantize;

// What kDynamicQuantize makes of the range of x, which includes 0.
struct DynamicScale {
  DynamicScale(float least, float greatest);

  float scale;
  uint8_t zero_point = 0;
};

}  // namespace oarlock::prim
