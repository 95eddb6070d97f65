// Lowers a source graph into the IR.
#pragma once

#include "compiler/onnx/lowering.h"
#include "program/custom_call.h"

namespace oarlock::onnx {

// Gives a stand-in for a value, of which at least that much is known, or null if there is none.
using Oracle = FunctionRef<Val(Val, Knowledge)>;

// Builds `graph` and gives its outputs. An argument may be null for an input with an initializer.
//
// Nodes that need more than is known, and all that depend on them, become a deferred call at the
// end of their graph.
Vals import_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                  const CustomInferences& custom);

// The same for a deferred graph, where `oracle` is asked first. Nothing defines its stand-ins, so
// once it has given one the module only serves to find out what else is needed.
Vals import_deferred_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                           const CustomInferences& custom, Oracle oracle);

}  // namespace oarlock::onnx
