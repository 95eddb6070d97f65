// Primitives that read a tensor between its elements. A tap whose weight is zero takes no part.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x, first [O]: int32, weights [taps, O]); axis. Gives the axis O elements:
// y[o] = the sum over t of weights[t][o] * x[first[o] + t], each index clamped to the axis.
extern const Primitive kResample;

// (x [N, S..., C], points [N, P, R]) -> [N, P, C]. Interpolates x at points with a coordinate for
// each of its R spatial axes, in their order; element i lies at i.
//   mode: "nearest" (ties to even), "linear" or "cubic".
//   padding: what lies outside: "zeros", "border" or "reflection".
//   align_corners (flag): x ends at its outer elements, and not half a step beyond them.
// A coordinate that is NaN, or infinite and reflected, gives zero.
extern const Primitive kSample;

// (x [N, H, W, C], boxes [K, 4], images [K]: int64) -> [K, rows, columns, C]; rows; columns.
// Divides each box (left, top, right, bottom) of its image into bins. An image out of range, or a
// box that is not finite, is an input error. `kind` says what a bin gives:
//   "mean": the mean of `samples` by `samples` bilinear samples; for 0, about one for each element.
//   "max": the greatest weighted tap of those samples, zero weights included.
//   "element_max": the greatest element that it touches, or 0. The box has whole coordinates, and
//     includes its right and bottom.
extern const Primitive kBoxPool;

}  // namespace oarlock::prim
