// Checking the inputs and attributes of a node, and small steps that many lowerings share.
#pragma once

#include <climits>

#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {

// Input `index`, whose rank must lie in [least, most].
Val input_of_rank(const NodeContext& c, int index, int least, int most);
inline Val input_of_rank(const NodeContext& c, int index, int rank) {
  return input_of_rank(c, index, rank, rank);
}
inline Val input_of_rank_at_least(const NodeContext& c, int index, int least) {
  return input_of_rank(c, index, least, INT_MAX);
}

// `x`, which must have this shape. Sizes that are not known yet are checked at run time.
// `what` names it in the message.
Val with_shape(Builder& b, Val x, const Dims& shape, std::string_view what);

// Input `index` with this shape, in its compute_type().
Val required_wide_input(const NodeContext& c, int index, const Dims& shape);
// The same, or null if it is omitted.
Val wide_input(const NodeContext& c, int index, const Dims& shape);

// Element `index` along an axis, without that axis.
inline Val pick(Builder& b, Val x, int64_t axis, const Dim& index) {
  return b.squeeze(b.slice(x, axis, index, 1), {axis});
}

// The parts along a new axis.
Val stack(Builder& b, Vals parts, int64_t axis);

// x + addend, either of which may be null.
inline Val add_optional(Builder& b, Val x, Val addend) {
  return x && addend ? b.add(x, addend) : x ? x : addend;
}

// An integer attribute that must be at least 1.
int64_t positive_integer(const NodeContext& c, std::string_view name,
                         std::optional<int64_t> fallback = {});

// The attribute `p` of LpPool and GlobalLpPool, which must be positive.
double lp_exponent(const NodeContext& c);

// A text attribute that must be one of `choices`. The first is its default.
std::string choice(const NodeContext& c, std::string_view name,
                   std::initializer_list<std::string_view> choices);

}  // namespace oarlock::onnx
