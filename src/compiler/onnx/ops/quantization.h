// What the lowerings of quantised operators share.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

// Each is a model error unless the input has a type that suits. A zero point may be omitted.
void check_scale(const NodeContext& c, int index);
void check_zero_point(const NodeContext& c, int index, int codes_index);

// Adds the zero point, which may be null, to floats that are already scaled, and converts them.
// For an integer type they are rounded first, and always saturate.
Val to_quantized(Builder& b, Val scaled, Val zero_point, DType dtype, bool saturate = true);

// x - zero_point, in float32. The zero point may be null.
Val centered(Builder& b, Val x, Val zero_point);

// The sums of a quantised product times a factor that broadcasts to them, in float32.
Val scale_sums(Builder& b, Val sums, Val factor);

}  // namespace oarlock::onnx
