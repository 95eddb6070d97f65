// Primitives that rearrange elements of any type. Axes in attributes are never negative.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x) -> x, dense. Code generation adds it where a view meets a consumer that takes no strides.
extern const Primitive kCopy;

// (x); dims: the new shape. With the attribute `checked_axis`, x must have that size there already.
extern const Primitive kReshape;

// (x); perm: output axis i is input axis perm[i].
extern const Primitive kTranspose;

// (x); steps: one for each axis, nonzero; dims: a start for each axis, then a size for each.
extern const Primitive kSlice;

// (x); dims: the shape that x is broadcast to.
extern const Primitive kBroadcast;

// (x...); axis. The output may have gaps, and its first input may lie in it already.
extern const Primitive kConcat;

// (x, fill: one element); mode: "constant", "reflect", "edge" or "wrap";
// dims: how many elements go before each axis, then how many after; none is negative.
// "reflect" and "wrap" repeat when the padding is longer than the axis.
extern const Primitive kPad;

// (x, indices: int32 or int64); axis. The axis is replaced by the shape of the indices. A negative
// index counts from the end; one out of range is an input error.
extern const Primitive kGather;

// (); dims: n. Gives int64 0, 1, ..., n - 1.
extern const Primitive kIota;

// (); dtype: an integer type or bool; shape; dims: the elements. The builder folds arithmetic on
// shapes into this, so that it usually dies unused.
extern const Primitive kFromDims;

}  // namespace oarlock::prim
