// Lowers a source graph into the IR.
#pragma once

#include <unordered_set>

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

// Builds `graph` and gives its outputs. An argument may be null for an input with an initializer.
//
// Nodes that need more than is known, and all that depend on them, become one deferred call at the
// end of their graph. But if what they need is about one of the `specializable` values, NotKnownYet
// is thrown, for the caller to try again with more.
Vals import_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                  const std::unordered_set<Val>& specializable = {});

}  // namespace oarlock::onnx
