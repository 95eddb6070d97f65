// The families of operators, a file each. Only operators.cc includes this.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

OperatorRows control_operators();

constexpr OperatorRows (*kFamilies[])() = {
    control_operators,
};

}  // namespace oarlock::onnx
