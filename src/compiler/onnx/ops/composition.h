// Lowering an operator by way of others.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

constexpr std::string_view kMicrosoft = "com.microsoft";

// Lowers this node as if it had other inputs, of which omitted ones are null.
// It takes the meaning of opset 21, since each domain numbers its own.
Vals lower_with(const NodeContext& c, Lowering lower, Vals inputs);

// The same, as the operator of that name: a standard one, or else ONNX Runtime's. `attributes` go
// on top of the node's own.
Vals lower_as(const NodeContext& c, std::string_view op_type, Vals inputs,
              const Attributes& attributes = {});

}  // namespace oarlock::onnx
