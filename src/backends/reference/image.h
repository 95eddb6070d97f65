// The reference implementations of program/primitives/image.h.
#pragma once

#include "backends/reference/kernels.h"

namespace oarlock::reference {

KernelFunction run_group_moments, run_assembled_conv;

struct Moments {
  double mean = 0;
  double variance = 0;
};

// Of a matrix whose rows lie `stride` apart.
Moments moments_of(const float* x, int64_t rows, int64_t columns, int64_t stride);

}  // namespace oarlock::reference
