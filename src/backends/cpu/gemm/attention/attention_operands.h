// The operands of attention, as its kernels see them. A unit is a key head of one sequence, and its
// rows are the queries of all the heads that read it.
//
// It belongs to one kernel object. After bind(), the const members may be called from several
// threads at once.
#pragma once

#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"

namespace oarlock::cpu::gemm {

// An input of attention, [B, H, rows, columns], broadcast. Its batch repeats.
class Heads {
 public:
  Heads() = default;
  explicit Heads(const Layout& layout);

  void bind(const float* data) { first_.data = data; }
  Matrix at(int64_t batch, int64_t head) const {
    return {first_.data + batch % batches_ * batch_stride_ + head * head_stride_, first_.row_stride,
            first_.column_stride};
  }

 private:
  int64_t batches_ = 1;
  int64_t batch_stride_ = 0;
  int64_t head_stride_ = 0;
  Matrix first_;
};

// The rows of a unit from some row on, as far as they belong to one head.
struct HeadRows {
  int64_t count;
  Matrix queries;
  Matrix mask;  // This and the next have no data if they are absent.
  Matrix visible;
  float* output;
};

class AttentionOperands {
 public:
  explicit AttentionOperands(const KernelRequest& request);

  void prepare(const KernelShapes& shapes);
  // Takes the addresses of this run's inputs and output.
  void bind(const KernelArgs& args);

  HeadRows rows_from(int64_t unit, int64_t row) const;
  Matrix keys_of(int64_t unit) const { return k_.at(unit / groups_, unit % groups_); }
  Matrix values_of(int64_t unit) const { return v_.at(unit / groups_, unit % groups_); }
  // Whether the elements of a key are adjacent.
  bool has_dense_keys() const { return k_.at(0, 0).column_stride == 1; }
  int64_t output_stride() const { return heads_ * width; }
  double flops() const { return ProductSize{units, rows, keys, depth + width}.flops(); }

  // The fewest parts of each unit, from `least` up, that keep the workers equally busy.
  int64_t even_parts(int64_t least, int workers) const;

  // What a row's sum of weighted values is multiplied with, given the sum of its weights. If that
  // is NaN, so is this, and the row needs replace_nan_row() afterwards.
  float normalizer(float total) const;
  void replace_nan_row(int64_t unit, float* output) const;

  const float scale;
  const bool has_mask;
  const bool has_visible;

  int64_t units = 0;
  int64_t rows = 0;
  int64_t keys = 0;
  int64_t depth = 0;  // Of a query or key.
  int64_t width = 0;  // Of a value.

 private:
  const bool zero_nan_rows_;

  Heads q_, k_, v_, mask_, visible_;
  float* output_ = nullptr;
  int64_t heads_ = 0;
  int64_t groups_ = 0;
  int64_t queries_ = 0;
};

}  // namespace oarlock::cpu::gemm
