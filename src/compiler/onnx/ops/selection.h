// Building blocks that the lowerings of indexing, ordering and text share. Axes may be negative.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

// A scalar of any type: 0, false or the empty string.
Val zero_of(Builder& b, DType dtype);

// The integers, unchanged. One outside [0, greatest] is an input error that calls it `what`.
Val checked_up_to(Builder& b, Val values, const Dim& greatest, const std::string& what);
// The same for [0, count).
inline Val checked_below(Builder& b, Val indices, const Dim& count, const std::string& what) {
  return checked_up_to(b, indices, count - 1, what);
}

Val flatten(Builder& b, Val x);

// The coordinates of the true elements, as [rank, count]. The count becomes a fresh symbol.
Val find_true(Builder& b, Val mask);

// The slices of x along the axis for which the vector `keep` is true.
Val compress(Builder& b, Val x, Val keep, int64_t axis);

// As prim::kScatterElements, but a reduction takes narrow types and bool too.
Val scatter_elements(Builder& b, Val x, Val indices, Val updates, int64_t axis,
                     std::string reduction = "none");

// As prim::kArgReduce.
Val arg_reduce(Builder& b, Val x, int64_t axis, bool largest, bool last = false);

// As prim::kCumulative.
Val cumulative(Builder& b, const std::string& kind, Val x, int64_t axis, bool exclusive = false,
               bool reverse = false);

// The outputs of prim::kUnique, cut to size.
struct UniqueRows {
  Val first;
  Val inverse;
  Val counts;
};
UniqueRows unique_rows(Builder& b, Val rows, bool sorted);

// For each row of `rows` [..., M], the position of the first equal one in `keys` [K, M], or else K.
// The keys may be in any order.
Val find_rows(Builder& b, Val rows, Val keys);

// The same for single elements, and a vector of keys.
Val find_elements(Builder& b, Val x, Val keys);

}  // namespace oarlock::onnx
