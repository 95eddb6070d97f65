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
//   "winograd": [T * T, ceil(O / 16), C, 16], for a 3 x 3 kernel with one group, and strides and
//     dilations of 1. Matrix i * T + j is the packed (G w G^T)[i][j], with G from
//     winograd_weight_transform(tile) and T = tile + 2. The attribute `tile` is 2 or 4.
extern const Primitive kConv;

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
std::span<const double> winograd_weight_transform(int64_t tile);

// The way back: tap `tap` of a kernel is the sum, over its transformed matrices, of each times
// this.
double winograd_share(int64_t tile, int64_t matrix, int64_t tap);

// Checks `kernel`, `strides` and `dilations` for R spatial axes.
void check_window(const Attributes& attributes, int spatial_rank);

}  // namespace oarlock::prim
