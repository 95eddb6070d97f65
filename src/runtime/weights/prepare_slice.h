// The part of a program's `prepare` function that some of its weights reach.
#pragma once

#include "program/program.h"
#include "runtime/weights/bound_weights.h"

namespace oarlock {

struct PrepareSlice {
  // Stores the globals that depend on the weights. It may read the others.
  Function function;
  Indices globals;
};

// The program must have been verified.
PrepareSlice slice_prepare(const Program& program, const WeightNames& weights);

}  // namespace oarlock
