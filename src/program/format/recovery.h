// How to get a weight back from its prepared form. Packing only moves elements, so a file need not
// hold a weight both ways for the sake of a deferred function.
#pragma once

#include <map>
#include <tuple>

#include "program/program.h"

namespace oarlock::format {

// It has one input: the result of the step before.
struct RecoveryStep {
  Operation op;
  Ints dims;
};

struct Recovery {
  int32_t global = 0;
  std::vector<RecoveryStep> steps;
};

// Tensors that are copies of one Tensor object have one key.
using TensorKey = std::tuple<const Buffer*, size_t, DType, Ints>;
TensorKey key_of(const Tensor& tensor);

// For each constant that `prepare` takes to a global by steps that can be undone.
std::map<TensorKey, Recovery> find_recoveries(const Program& program);
// Whether they convert or regroup elements, and so may not give the constant back after all.
bool needs_trial(std::span<const RecoveryStep> steps);

// The type of the result. Throws a model error unless the steps are fit to run on `source`.
Layout check_recovery(const Layout& source, std::span<const RecoveryStep> steps);

Tensor recover(Tensor source, std::span<const RecoveryStep> steps, Evaluator evaluator);

}  // namespace oarlock::format
