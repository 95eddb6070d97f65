// The vector loops of the sampling and recurrent kernels. They keep no state.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// The tables of prim::kResample, for x [length, inner] and y [positions, inner].
struct ResampleTables {
  const int32_t* first;
  const float* weights;
  int64_t taps;
  int64_t positions;
  int64_t length;
  int64_t inner;
};

// Adjacent units of one sequence, at one step of prim::kRecurrent.
struct CellOperands {
  int64_t units;
  const float* projected;  // By gate, `gate_stride` apart.
  int64_t gate_stride;
  const float* sums;  // For each 16 units, 16 for each gate.
  const float* h;
  const float* bias;  // Of a GRU.
  float* c;           // Of an LSTM.
  float* next_h;
};

// One token of prim::kLinearAttention, for a state [depth, width].
struct StateUpdate {
  int64_t depth;
  int64_t width;
  const float* state;
  float* next_state;  // May be `state`.
  const float* key;
  const float* value;
  const float* decay;
  int64_t decay_stride;  // 0 or 1.
  const float* rate;     // Optional.
  int64_t readers;       // The rows of `queries` and of `results`.
  const float* queries;
  float* results;
};

struct LayerLoops {
  // Computes the positions from `begin` to before `end`.
  void (*resample)(const ResampleTables& tables, const float* x, float* y, int64_t begin,
                   int64_t end);

  // The sum, or the greatest, of weights[i] * image[pixels[i]], where a pixel is `channels` long.
  // Zeros if `count` is 0.
  using Combine = void (*)(const float* image, int64_t channels, const int64_t* pixels,
                           const float* weights, int64_t count, float* result);
  Combine weighted_sum;
  Combine weighted_max;

  void (*lstm_cell)(const CellOperands& operands);
  void (*gru_cell)(const CellOperands& operands);
  void (*update_state)(const StateUpdate& update);
};

const LayerLoops& layer_loops(Isa isa);

}  // namespace oarlock::cpu
