// Primitives that spare a convolutional network passes over its images, which are channels-last:
// [N, S..., C]. Only the passes make them, and all is float32.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x [N, S..., C]) -> (mean, factor), each [N, 1..., C]; groups; epsilon. For each channel, the
// mean of its group of channels in its image, and 1 / sqrt(variance + epsilon) of the same.
extern const Primitive kGroupMoments;

// (w, part..., operand..., extra...) -> [N, S..., O]; parts and operands: their numbers; channels:
// O. A pointwise convolution, by the packed matrix w, of the parts joined along their channels.
//   prologue (optional): a program applied to each joined element first, which is its input 0. Its
//     other inputs are the operands, each broadcastable to the joined image.
// The optional epilogue and the extras are as for kMatMul. All but w may have any strides.
extern const Primitive kAssembledConv;

// Where the kinds of a kAssembledConv's inputs begin.
struct AssembledInputs {
  explicit AssembledInputs(const Attributes& attributes)
      : first_operand(kFirstPart + static_cast<int>(attributes.integer("parts"))),
        first_extra(first_operand + static_cast<int>(attributes.integer("operands"))) {}

  static constexpr int kFirstPart = 1;
  int first_operand;
  int first_extra;
};

}  // namespace oarlock::prim
