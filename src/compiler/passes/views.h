// Rewrites of views that more than one pass uses.
#pragma once

#include "compiler/passes/rewriter.h"

namespace oarlock::passes {

// Whether a transpose of this shape moves only axes of size 1, and so no element.
bool moves_nothing(const Dims& shape, const Ints& perm);

Ints inverse(const Ints& perm);

// As the builder's, but a transpose that moves nothing becomes a reshape.
Val transpose(ir::Builder& b, Val x, const Ints& perm);

// An equal view with any transpose or slice moved last, or null if the node is as simple as it
// gets.
Val simplify_view(ir::Builder& b, const Node& node);

}  // namespace oarlock::passes
