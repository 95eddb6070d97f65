// Attention for a decoding step: a few queries for each key head, and a long history. That is cut
// into parts, so that a few heads keep all threads busy, and the parts' results are then merged.
// It belongs to one kernel object.
#pragma once

#include "backends/cpu/gemm/heads.h"
#include "backends/cpu/gemm/history_loops.h"
#include "backends/cpu/gemm/running_softmax.h"
#include "backends/cpu/gemm/scratch.h"

namespace oarlock::cpu::gemm {

class HistoryAttention {
 public:
  HistoryAttention(const KernelRequest& request, Isa isa);

  static bool covers(const KernelShapes& shapes);
  KernelPlan prepare(const KernelShapes& shapes);
  void run(const KernelArgs& args);

 private:
  static constexpr int64_t kMostRows = 8;

  // A unit is a key head of one sequence, and its rows are the queries that read it.
  int64_t head_of(int64_t unit, int64_t row) const;
  void attend(int64_t item, std::byte* scratch, int worker) const;
  void merge(int64_t unit, std::byte* scratch, float* outputs) const;
  void weigh_by_zero(int64_t unit, float* output) const;

  const HistoryLoops loops_;
  const SoftmaxStep softmax_step_;
  const float scale_;
  const bool zero_nan_rows_;
  const bool masked_;

  Heads q_, k_, v_, mask_;
  int64_t heads_ = 0, groups_ = 0, queries_ = 0, keys_ = 0, depth_ = 0, width_ = 0;
  int64_t units_ = 0, rows_ = 0, parts_ = 0;
  int64_t score_stride_ = 0, sum_stride_ = 0;
  int workers_ = 1;
  ScratchPart<float> scores_;  // For each worker.
  ScratchPart<float> sums_;    // For each part of each unit, as the next.
  ScratchPart<SoftmaxRow> softmax_;
};

}  // namespace oarlock::cpu::gemm
