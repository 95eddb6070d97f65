// The softmax of rows that arrive a block of columns at a time.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu::gemm {

struct SoftmaxRow {
  const float* mask;  // For the block at hand, or null. Its elements are adjacent.
  float largest;      // So far; at first -infinity.
  float sum;          // Of exp(score - largest) so far; at first 0.
  float correction;   // What the last block's `largest` multiplies all earlier weights by.
};

// Adds the masks to a block of scores, replaces those by exp(score - largest), and updates the
// rows. A row that has held NaN or +infinity has the sum NaN, and one of only -infinity the sum 0.
// There is room for the scores of a row to be rounded up to a whole panel.
using SoftmaxStep = void (*)(float* scores, int64_t row_stride, SoftmaxRow* rows, int64_t count,
                             int64_t columns);

SoftmaxStep softmax_step(Isa isa);

}  // namespace oarlock::cpu::gemm
