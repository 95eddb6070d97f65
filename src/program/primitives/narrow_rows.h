// Reading quantised weights outside a product.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (packed) -> float32 [N, K], or (packed, indices: int32 or int64) -> float32 [..., K];
// columns: N; depth: K; a quantised NarrowFormat. The columns of a packed matrix [K, N], each as a
// row: all of them, or those that kGather would pick.
extern const Primitive kNarrowRows;

}  // namespace oarlock::prim
