// Lowers a node whose operator the application has registered, to a call (program/custom_call.h).
#pragma once

#include "compiler/onnx/lowering.h"
#include "program/custom_call.h"

namespace oarlock::onnx {

// Null if the node's operator is not among them.
const CustomInference* find_custom(const CustomInferences& custom, const SourceNode& node);

Vals lower_custom(NodeContext& context, const CustomInference& infer);

}  // namespace oarlock::onnx
