// What other lowerings need of strings.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

// A cast from strings, to strings, or both.
Val cast_string(Builder& b, Val x, DType to);

}  // namespace oarlock::onnx
