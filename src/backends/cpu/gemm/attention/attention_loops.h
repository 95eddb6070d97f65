// The loops of attention for many queries. They keep no state.
//
// Each query has a lane of a vector to itself, so a softmax never looks across lanes, and keys and
// values need no transposing. A few vectors of queries make a strip. Everything about a strip is a
// dense matrix with a column for each of its lanes.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

struct QueryStrip {
  int64_t lanes;   // Whole vectors.
  float* queries;  // [depth], scaled.
  float* largest;  // Of the scores so far. At first the lowest finite number.
  float* total;    // Of the weights exp(score - largest) so far. At first 0; NaN if a score was
                   // NaN or +infinity.
  float* sums;     // [width]: the weighted values so far. Not read for the first keys.
};

// Memory that the loops fetch into the second cache as they go, and take off the list.
struct Wanted {
  static constexpr int64_t kBytes = 128;  // At each step.

  struct Run {
    uintptr_t address;
    int64_t stride;  // In bytes.
    int64_t steps;
  };

  // Lists a matrix, if its rows or columns are adjacent and as far as there is room.
  void add(const Matrix& x, int64_t rows, int64_t columns);

  Run current{};
  int taken = 0;
  int count = 0;
  Run runs[32];
};

struct KeyBlock {
  int64_t count;  // At least one.
  bool is_first;
  Matrix keys;  // [count, depth]. The columns of this and the next are adjacent.
  Matrix values;
  int64_t depth;
  int64_t width;
  float* scores;  // [count], to work in. If it `has_mask`, that is what it holds at first.
  bool has_mask;
  const float* visible;  // Optional, [count]: zero where the mask stands alone.
  Wanted* wanted;
};

struct AttentionLoops {
  int64_t lanes;
  int64_t strip_vectors;  // The most.

  // Adds what the keys contribute to the strip. Denormal numbers must count as zero.
  void (*attend)(const QueryStrip& strip, const KeyBlock& block);

  // How many of the block's keys remain, without those at its end that the mask gives the weight
  // zero for each of the first `queries` lanes, if no product of a query and a key exceeds `bound`.
  int64_t (*count_needed)(const QueryStrip& strip, const KeyBlock& block, int64_t queries,
                          float bound);

  // The Euclidean norm of all elements. Columns are adjacent.
  float (*norm)(const Matrix& x, int64_t rows, int64_t columns);

  // Multiplies each of the `width` rows of the sums with `factors`.
  void (*scale_sums)(const QueryStrip& strip, int64_t width, const float* factors);
};

AttentionLoops attention_loops(Isa isa);

}  // namespace oarlock::cpu::gemm
