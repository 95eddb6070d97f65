// Updating a placement, and putting it into words.
#pragma once

#include <span>

#include "program/placement.h"

namespace oarlock {

// Gives the nodes that are named in `moved` the devices that they have there.
void apply_moves(std::span<const Placement::Node> moved, Placement& placement);

// Adds what compiling a deferred function has decided, as far as that is new.
void merge(const Placement& part, Placement& whole);

// "opencl:0 cannot run Det (node 'a' and 2 more), Unique (node 'b')". There must be some.
std::string describe_fallbacks(std::span<const Placement::Fallback> fallbacks,
                               std::span<const std::string> devices);

}  // namespace oarlock
