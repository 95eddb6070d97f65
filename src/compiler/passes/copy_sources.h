// Where nodes may have computed each value, through control flow and calls. Only the placement log
// needs that, to say which of the copies that the VM may make are between nodes.
#pragma once

#include <vector>

#include "compiler/passes/copy_wants.h"

namespace oarlock::passes {

// By the id of each value.
std::vector<DeviceSet> find_copy_sources(const ir::Module& module, const CopyWants& wants,
                                         const PlacementLog& log);

}  // namespace oarlock::passes
