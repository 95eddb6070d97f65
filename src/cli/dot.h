// A source graph in Graphviz's language.
#pragma once

#include <string>

#include "program/source_graph.h"

namespace oarlock::cli {

// Subgraphs are clusters. Initializers are left out, since they would drown the rest.
std::string to_dot(const SourceGraph& graph);

}  // namespace oarlock::cli
