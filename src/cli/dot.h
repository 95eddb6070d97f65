// A source graph in Graphviz's language.
#pragma once

#include <string>

#include "api/compile.h"

namespace oarlock::cli {

// Subgraphs are clusters. Initializers are left out, since they would drown the rest. The nodes
// in `report` are coloured by device, and an edge that needs a copy says how large it is, and why.
std::string to_dot(const SourceGraph& graph, const PlacementReport& report);

}  // namespace oarlock::cli
