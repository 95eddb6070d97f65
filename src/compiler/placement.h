// Between the caller's placement options, the IR's markers, and what a program says of them.
#pragma once

#include "compiler/compiler.h"
#include "compiler/interface.h"
#include "compiler/passes/placement.h"

namespace oarlock {

// Every node, with the device of the last rule that matches it, or else that of the node whose
// subgraph it is in, or else the default. A rule that matches nothing is an input error.
std::vector<Placement::Node> request_devices(const SourceGraph& graph, int32_t default_device,
                                             std::span<const DeviceRule> rules);

// Fills in the copies and fallbacks, and lists as nodes only those that have moved. Under
// `strict`, a fallback is a device error.
void describe_placement(const ir::Module& module, const passes::PlacementLog& log,
                        const NamedSizes& sizes, Placement& placement);

}  // namespace oarlock
