// The tensors of a source graph, at any depth.
#pragma once

#include "base/function_ref.h"
#include "program/source_graph.h"

namespace oarlock {

// Takes the name of an initializer, which is empty for the tensor of an attribute.
using TensorReplacer = FunctionRef<Tensor(const std::string& name, const Tensor& tensor)>;

// The graph with what `replace` gives for each tensor. Parts where no buffer changes are shared.
std::shared_ptr<const SourceGraph> replace_tensors(std::shared_ptr<const SourceGraph> original,
                                                   TensorReplacer replace);

}  // namespace oarlock
