// The one source of random numbers. Other distributions are computed from it.
#pragma once

#include "program/primitive.h"

namespace oarlock::prim {

// (); dtype: float32 or float64; seed (optional integer); dims: the shape. Uniform in [0, 1). Each
// run of a kernel goes on with one stream, which a seed makes the same on any number of threads.
extern const Primitive kRandom;

}  // namespace oarlock::prim
