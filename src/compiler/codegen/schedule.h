// Plans a region's memory and its graph of chains together, since reusing memory orders kernels.
#pragma once

#include <span>

#include "program/region.h"

namespace oarlock::codegen {

// Gives each arena tensor a block, and fills in the chains. `estimated_bytes` has an entry for each
// tensor. Takes time linear in the number of steps.
void schedule(Region& region, std::span<const int64_t> estimated_bytes);

}  // namespace oarlock::codegen
