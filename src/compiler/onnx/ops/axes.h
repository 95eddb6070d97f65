// Lists of axes, and the reshapes that line tensors up along them.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

// begin, begin + 1, ..., end - 1.
Ints axis_range(int64_t begin, int64_t end);

// Each in [0, rank). One that repeats is a model error.
Ints distinct_axes(Ints axes, int rank);

// One list after the other.
Dims joined(Dims front, const Dims& middle, const Dims& back = {});

// The sizes of the axes in [begin, end).
Dims sizes_between(Val x, int begin, int end);

// `x` with its axes from `first` on merged into one.
Val merge_axes_from(Builder& b, Val x, int first);

// `x` with sizes of 1 appended, so that its first axis broadcasts along `axis` of a tensor of
// `rank`.
Val align_with_axis(Builder& b, Val x, int axis, int rank);

// Refuses an `operand` that would visibly enlarge `target` if the two were broadcast together.
// One that does so only in a run is caught by reshaping the result to the shape of `target`.
void check_broadcasts_to(Val operand, Val target, std::string_view what);

}  // namespace oarlock::onnx
