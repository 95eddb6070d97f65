// Groups a region's steps into what is submitted at once.
#pragma once

#include <span>

#include "program/region.h"

namespace oarlock::codegen {

// Fills in the chains, given the earlier steps that each step waits for. The host's chains are as
// short as its branches, so that they spread over threads. Any other device gets all that it can do
// without hearing from another as one chain, or as two if others need only the first part.
void form_chains(Region& region, std::span<const Indices> predecessors);

}  // namespace oarlock::codegen
