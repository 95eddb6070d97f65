// The families of operators, a file each. Only operators.cc includes this.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

OperatorRows control_operators();
OperatorRows feature_operators();
OperatorRows indexing_operators();
OperatorRows ordering_operators();
OperatorRows quantization_operators();
OperatorRows random_operators();
OperatorRows string_operators();

// clang-format off
constexpr OperatorRows (*kFamilies[])() = {
    control_operators,
    feature_operators,
    indexing_operators,
    ordering_operators,
    quantization_operators,
    random_operators,
    string_operators,
};
// clang-format on

}  // namespace oarlock::onnx
