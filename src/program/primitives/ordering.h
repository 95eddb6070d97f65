// Primitives that order, search and accumulate along an axis.
//
// Where they sort, NaN lies above every number and equals itself, and strings go by their bytes.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (x: numbers or bool) -> int64, with size 1 on the axis; axis; largest, last (flags). The position
// of the first smallest element, or as the flags say. NaN wins either way. The axis is not empty.
extern const Primitive kArgReduce;

// (x: numbers) -> (values, int64 positions); axis; largest (flag); dims: k. The k smallest elements
// along the axis in ascending order, or the k largest in descending order. Equal ones keep theirs.
extern const Primitive kTopK;

// (x: numbers); axis; kind: "sum", "prod" or, on floats, "logsumexp"; exclusive, reverse (flags).
// The running totals along the axis. Integers wrap.
extern const Primitive kCumulative;

// (rows [N, M]) -> int64 (first [N], inverse [N], counts [N], U []); sorted (flag). There are U
// distinct rows, in lexicographic order or else in that of their first appearance. Distinct row u
// is row first[u], and appears counts[u] times; both are zero from U on. Row n is inverse[n].
extern const Primitive kUnique;

// (rows [..., M], keys [K, M]) -> int64 [...]. The position of each row among the keys, which are
// distinct and in lexicographic order, or K if it is not there.
extern const Primitive kLookup;

// (boxes [B, N, 4], scores [B, C, N], overlap [], optional threshold []: all float32)
// -> int64 (selected [B * C * limit, 3], U []); dims: limit, at most N. A box is two opposite
// corners. For each batch and class it goes through the boxes that score above the threshold, best
// first, and selects up to `limit` whose intersection over union with each one selected is not
// above `overlap`. The first U rows are (batch, class, box), and the rest zero.
extern const Primitive kSuppressBoxes;

// (x [..., N, N]: floats) -> [...].
extern const Primitive kDeterminant;

}  // namespace oarlock::prim
