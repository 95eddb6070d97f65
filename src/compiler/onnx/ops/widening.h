// An operator of several steps widens its inputs first and rounds once, at the end.
#pragma once

#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {

// In its compute_type(). Null stays null.
inline Val widen(Builder& b, Val x) { return x ? b.cast(x, compute_type(x->dtype())) : nullptr; }

// The same, but integers become float64: for formulas that have no meaning on them.
inline Val widen_to_float(Builder& b, Val x) {
  return is_integer(x->dtype()) ? b.cast(x, DType::kFloat64) : widen(b, x);
}

}  // namespace oarlock::onnx
