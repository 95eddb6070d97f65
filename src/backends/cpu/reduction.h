// Reduces a dense tensor over any of its axes, for Reduce and for global pooling.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/reduce_loops.h"

namespace oarlock::cpu {

// Works in passes, each of which combines short chunks of one axis. So a long sum is a tree, which
// is accurate, spreads over threads, and gives the same bits on any number of them.
class Reduction {
 public:
  Reduction(ReduceLoops loops, bool mean) : loops_(loops), mean_(mean) {}

  // Reduces the axes on which the output's size is not the input's.
  KernelPlan prepare(const KernelShapes& shapes);
  void run(const KernelArgs& args) const;

 private:
  // [outer, length, inner] -> [outer, chunks, inner]
  struct Pass {
    int64_t length;
    int64_t inner;
    int64_t chunks;
    int64_t strips;  // Of the inner axis.
    size_t result;   // Its offset in scratch.
    WorkSplit split;
  };

  void add_passes(int64_t outer, int64_t length, int64_t inner, int threads, KernelPlan& plan);
  void run_items(const Pass& pass, int64_t begin, int64_t end, const std::byte* x, double divisor,
                 std::byte* y) const;

  ReduceLoops loops_;
  bool mean_;
  int64_t bytes_ = 0;
  double divisor_ = 1;
  SmallVector<Pass, 6> passes_;
};

}  // namespace oarlock::cpu
