// Elementwise work, products, reductions and normalisations.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// Packed weights lie in panels this many output channels wide, for every instruction set. A matrix
// [K, N] packs as [ceil(N / 16), K, 16], the last panel filled up with zeros.
constexpr int64_t kPanelWidth = 16;

// (x...); program. Applies the program to each element of the inputs, broadcast together.
extern const Primitive kMap;

// (a [..., M, K], b [..., K, N], extra...) -> [..., M, N]; the leading axes broadcast.
// Integer products wrap. a and b may have any strides; the extras are dense.
//   packed_columns (optional): N. Then b is one matrix, packed and dense.
//   epilogue (optional): a program applied to each result, which is its input 0. Its other inputs
//     are the extras, each broadcastable to the output. All its inputs and its result are float32.
extern const Primitive kMatMul;

// (x); kind: "sum", "mean", "prod", "min" or "max"; axes: ascending. Reduced axes stay, with
// size 1. "min" and "max" give NaN if there is one, and take bool too. Over no elements the result
// is the identity: 0, NaN (0 for integers), 1, and the type's upper and lower end, infinity
// included.
extern const Primitive kReduce;

// (x); axis; log (flag). A row that holds NaN or +infinity, or only -infinity, gives NaN.
extern const Primitive kSoftmax;

// (x), (x, scale) or (x, scale, bias); axis; epsilon; center (flag). Along the axis,
// (x - m) / sqrt(mean((x - m)^2) + epsilon) * scale + bias, where m is the mean with `center` and
// otherwise 0. scale and bias are vectors as long as the axis.
extern const Primitive kNorm;

// (q [B, H, Q, D], k [B, G, K, D], v [B, G, K, E], optional mask, optional visible) ->
// [B, Q, H, E]; scale. softmax(where(visible != 0, scale * q k^T, 0) + mask) v, with the heads
// moved next to the last axis. Head h reads key and value head h / (H / G). mask and visible have
// q's type and broadcast to [B, H, Q, K]. Any strides.
//   repeat_masks (flag): the batch of those two need only divide B, and repeats.
//   zero_nan_rows (flag): where the softmax of a row is NaN, its weights are zero instead.
extern const Primitive kAttention;

// Checks the optional epilogue of an operation whose extras start at input `first_extra`.
void check_epilogue(ShapeContext& context, int first_extra, const Type& result);

}  // namespace oarlock::prim
