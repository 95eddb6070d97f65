// Keeps an image channels-last through a group or instance norm. Both rules are the layout pass's.
#pragma once

#include "compiler/passes/rewriter.h"

namespace oarlock::passes {

// A norm of [N, groups, members] that is a view of a channels-last image becomes the moments of
// that image's groups, and elementwise work. Null for any other node.
Val standardize_groups(ir::Builder& b, const Node& node);

// Moves a scale or a shift for each group of such a view onto the image. Null for any other node.
Val lift_from_groups(ir::Builder& b, const Node& node);

}  // namespace oarlock::passes
