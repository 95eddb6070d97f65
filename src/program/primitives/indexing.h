// Primitives that take positions from a tensor. Indices are int32 or int64. A negative one counts
// from the end, and one out of range is an input error.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x, indices); axis. Gives, for each index, the element of x at the index's own position, but with
// the index in place of the coordinate on the axis. The ranks are equal, and on the other axes the
// indices are no larger than x. Any strides.
extern const Primitive kGatherElements;

// (x, indices, updates); axis; reduction: "none", "add", "mul", "min", "max" or "mean". Gives x,
// with each update in turn combined into the element that kGatherElements would have read. The
// updates have the shape of the indices. A reduction needs a native number type; "min" and "max"
// take bool too, and give NaN if there is one. "mean" counts the element of x, and on integers it
// rounds down. The indices and updates may have any strides.
extern const Primitive kScatterElements;

// (indices [..., R]) -> int64 [...]; dims: R sizes. The row-major position of each tuple.
extern const Primitive kFlatIndex;

// (x: int32 or int64) -> x; what: a name for the message; dims: the least and the greatest value
// allowed. Any other is an input error.
extern const Primitive kCheckRange;

// (mask: bool) -> int64 []. How many elements are true.
extern const Primitive kCountTrue;

// (mask: bool) -> int64 [rank, n]; dims: n. The coordinates of the first n true elements, and zeros
// if there are fewer.
extern const Primitive kFindTrue;

}  // namespace oarlock::prim
