// A model in Graphviz's language.
#pragma once

#include <string>

#include "api/compile.h"

namespace oarlock::cli {

// Subgraphs are clusters. Initializers are left out, since they would drown the rest. The nodes
// in `report` are coloured by device, and an edge that needs a copy says how large it is, and why.
std::string to_dot(const SourceGraph& graph, const PlacementReport& report);

// Its kernels, coloured by device if it has several. A dashed edge leads into an If or a Loop.
std::string to_dot(const Program& program);

}  // namespace oarlock::cli
