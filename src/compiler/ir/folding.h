// The folding that the builder does as nodes are added.
#pragma once

#include "compiler/ir/builder.h"

namespace oarlock::ir {

// The most elements that are tracked symbolically.
constexpr int64_t kMaxContents = 64;

// Whether a constant may be baked in without being asked for: a weight never is.
bool is_literal(const Value& value);

// What a node with these output types computes, if its operands are literals or known symbolically.
std::optional<Vals> try_fold(Builder& builder, const Node& node, const std::vector<Type>& types);

}  // namespace oarlock::ir
