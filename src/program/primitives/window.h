// Primitives that slide a window over R >= 1 spatial axes.
//
// They are channels-last: images are [N, S..., C]. The importer wraps them in transposes, which the
// layout pass then cancels. Each has the attributes `kernel`, `strides` and `dilations`: R positive
// integers each. Tap t of window o lies at o * stride + t * dilation - pad_before; taps are
// numbered in row-major order. Pads are never negative.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x [N, S..., C], w, extra...) -> [N, S'..., O]; groups; channels: O; dims: R pads before, then R
// after. The padding is zero. The optional epilogue and the extras are as for kMatMul, and a bias
// comes that way. `weights` says what w is:
//   "plain": [kernel..., C / groups, O].
//   "panels": [groups, ceil(O / groups / 16), taps * C / groups, 16]. For each group, the packed
//     matrix whose rows go by tap, then by input channel.
//   "interleaved": [ceil(O / 16), taps * C / groups, 16]. The plain weights packed as one matrix,
//     so that a panel holds several groups. Only where can_interleave(), and C is O.
//   "winograd": [T * T, ceil(O / 16), C, 16], for a 3 x 3 kernel with one group, and strides and
//     dilations of 1. Matrix i * T + j is the packed (G w G^T)[i][j], with G from
//     winograd_weight_transform(tile) and T = tile + 2. The attribute `tile` is 2 or 4.
extern const Primitive kConv;

// (x, [expansion, bias,] w, [bias, projection,] extra...) -> [N, S'..., O]. A kConv whose weights w
// are interleaved, with the same dims and attributes but `weights`, and pointwise convolutions
// before or after it. All is float32. An activation is a program of one input.
//   expanded (optional): the activation of x times the packed matrix `expansion`, plus its bias
//     [channels]. That is what the kConv pads and reads.
//   filtered (optional): the activation of the kConv's result, plus its bias [channels]. That is
//     multiplied by the packed matrix `projection`, which has `outputs` columns.
// The optional epilogue and the extras belong to the last stage.
extern const Primitive kSeparableConv;

// (x [N, S..., C]) -> [N, S'..., C]; kind: "max", "mean" or "sum"; dims: R pads before, R after,
// then the R output sizes: the last window may overhang the padding. Only taps inside x take part.
// "max" gives NaN if there is one, and the type's lowest finite value if no tap is inside. "mean"
// divides by the taps inside x, or with count_padding (flag) by those inside x or its padding.
extern const Primitive kPool;

// (columns [N, S..., taps, C]) -> [N, S'..., C]; dims: R pads before, then the R output sizes.
// Adds each tap of each window to the output position that it covers, if any. Here a pad may be
// negative. After a matrix product this is a transposed convolution.
extern const Primitive kOverlapAdd;

// G of Winograd's F(tile, 3), as tile + 2 rows of 3, for the points 0, 1, -1, (2, -2,) infinity.
// Each row lacks its factor, which is left to the transform of the output.
std::span<const double> winograd_weight_transform(int64_t tile);

// The way back: tap `tap` of a kernel is the sum, over its transformed matrices, of each times
// this.
double winograd_share(int64_t tile, int64_t matrix, int64_t tap);

// Whether a convolution with these attributes and `group_inputs` channels in each group may have
// interleaved weights: it has one or two axes, a modest window, and groups that divide half a panel
// and give as many channels as they take.
bool can_interleave(const Attributes& attributes, int64_t group_inputs);

// Which inputs of a kSeparableConv are its weights, or 0 for a stage that it lacks. A kConv counts
// as one with neither.
struct SeparableInputs {
  explicit SeparableInputs(const Attributes& attributes, bool is_separable = true)
      : expansion(is_separable && attributes.has("expanded") ? 1 : 0),
        filter(expansion ? 3 : 1),
        projection(is_separable && attributes.has("filtered") ? filter + 2 : 0),
        first_extra((projection ? projection : filter) + 1) {}
  explicit SeparableInputs(const Operation& op)
      : SeparableInputs(op.attributes, op.is(kSeparableConv)) {}

  int expansion;
  int filter;
  int projection;
  int first_extra;
};

// Checks `kernel`, `strides` and `dilations` for R spatial axes.
void check_window(const Attributes& attributes, int spatial_rank);

}  // namespace oarlock::prim
