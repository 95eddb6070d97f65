// Rewrites of views that more than one pass uses.
#pragma once

#include "compiler/passes/rewriter.h"
#include "program/primitives/view_density.h"

namespace oarlock::passes {

Ints inverse(const Ints& perm);

// As the builder's, but a transpose that moves nothing becomes a reshape.
Val transpose(ir::Builder& b, Val x, const Ints& perm);

// An equal view with any transpose or slice moved last, or null if the node is as simple as it
// gets.
Val simplify_view(ir::Builder& b, const Node& node);

}  // namespace oarlock::passes
