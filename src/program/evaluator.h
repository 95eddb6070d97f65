// How the compiler computes on constants without knowing any back end.
#pragma once

#include <span>
#include <vector>

#include "core/tensor.h"
#include "program/primitive.h"

namespace oarlock {

// Runs any operation but a control one on aligned host tensors, and gives dense ones that own their
// memory. Thread-safe.
using Evaluator = std::vector<Tensor> (*)(const Operation& op, std::span<const Tensor> inputs,
                                          std::span<const int64_t> dims);

}  // namespace oarlock
