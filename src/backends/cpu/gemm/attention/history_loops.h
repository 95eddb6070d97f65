// The loops of attention for a few queries, which read keys and values once, in place. They keep no
// state. Every matrix has adjacent columns.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

// Keys or values: `count` rows, at least one, of `width` elements.
struct History {
  Matrix rows;
  int64_t count;
  int64_t width;
};

struct HistoryLoops {
  // scores[r][i] = scale * the dot product of query r and key i.
  void (*score)(const float* const* queries, int64_t rows, const History& keys, float scale,
                float* scores, int64_t score_stride);

  // sums[r] = the sum of weights[r][i] * value i. A row of sums has room for whole panels.
  void (*weigh)(const Matrix& weights, int64_t rows, const History& values, float* sums,
                int64_t sum_stride);

  // target = source * factor, plus what is there if it `accumulates`.
  void (*add_scaled)(const float* source, float factor, bool accumulates, float* target,
                     int64_t count);
};

HistoryLoops history_loops(Isa isa);

}  // namespace oarlock::cpu::gemm
