// Checks that a graph's values are defined once and without cycles, and puts its nodes in order.
#pragma once

#include "program/source_graph.h"

namespace oarlock::onnx {

// An order that is already valid is kept. Gives the names that the graph uses but does not define,
// which only a subgraph may have. The nodes' captures must be filled in.
std::vector<std::string> put_in_order(SourceGraph& graph, bool is_subgraph);

}  // namespace oarlock::onnx
