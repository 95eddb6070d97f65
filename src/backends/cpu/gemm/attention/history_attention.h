// Attention for a decoding step: a few queries for each key head, and a long history. That is cut
// into parts, so that a few heads keep all threads busy, and the parts' results are then merged.
// It belongs to one kernel object.
#pragma once

#include "backends/cpu/gemm/attention/attention_operands.h"
#include "backends/cpu/gemm/attention/history_loops.h"
#include "backends/cpu/gemm/attention/running_softmax.h"
#include "backends/cpu/gemm/scratch.h"

namespace oarlock::cpu::gemm {

class HistoryAttention {
 public:
  // The kernel owns `operands` and `kernels`. It prepares and binds the operands first.
  HistoryAttention(const AttentionOperands& operands, const MicroKernels& kernels, Isa isa);

  bool covers(const KernelShapes& shapes) const;
  KernelPlan prepare(int threads);
  void run(const KernelArgs& args) const;

 private:
  static constexpr int64_t kMostRows = 8;

  void attend(int64_t item, std::byte* scratch, int worker) const;
  void score(const float* const* queries, const History& keys, float* scores, float* panels) const;
  void merge(int64_t unit, std::byte* scratch) const;

  const AttentionOperands& in_;
  const MicroKernels& kernels_;
  const HistoryLoops loops_;
  const SoftmaxStep softmax_step_;

  int64_t parts_ = 0;
  int64_t score_stride_ = 0, sum_stride_ = 0;
  int workers_ = 1;
  ScratchPart<float> scores_;  // For each worker, as the next.
  ScratchPart<float> panels_;
  ScratchPart<float> sums_;  // For each part of each unit, as the next.
  ScratchPart<SoftmaxRow> softmax_;
};

}  // namespace oarlock::cpu::gemm
