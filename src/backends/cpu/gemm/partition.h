// Cuts a batch of products into blocks, each of which is one tile of work for a thread.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/micro_kernels.h"
#include "runtime/sched/parallel.h"

namespace oarlock::cpu::gemm {

struct ProductSize {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  double flops() const { return 2.0 * batch * rows * columns * depth; }
};

struct Block {
  int64_t batch;
  int64_t row;
  int64_t rows;
  int64_t column;  // A multiple of kPanel.
  int64_t columns;
};

// Blocks are numbered by batch, then by row, then by column.
class Partition {
 public:
  // Beyond this many rows, a block saves no more on reading the right side.
  static constexpr int64_t kMostRows = 240;

  Partition() = default;
  // No block has more than `most_rows` rows, or than one tile of them if that is more.
  Partition(const ProductSize& size, const MicroKernels& kernels, int threads,
            int64_t most_rows = kMostRows);

  int64_t blocks() const { return batch_ * rows_.parts * columns_.parts; }
  // Of the largest block.
  int64_t block_rows() const;
  int workers() const { return workers_; }
  Block block(int64_t index) const;

 private:
  // One side, cut into parts that differ by at most one unit.
  struct Side {
    int64_t size = 0;
    int64_t unit = 1;
    int64_t units = 0;
    int64_t parts = 1;

    int64_t start_of(int64_t part) const { return std::min(part * units / parts * unit, size); }
  };

  void choose_parts(const MicroKernels& kernels, int64_t fewest_blocks);
  // How long the product would take, in no particular unit.
  double estimate(const MicroKernels& kernels, int64_t row_parts, int64_t column_parts) const;

  int64_t batch_ = 0;
  Side rows_;
  Side columns_;
  int workers_ = 1;
};

// `threads` if so many vector operations are worth sharing among them, and otherwise 1.
int workers_for(double operations, int threads);

// As parallel.for_each(), but if there is one worker it is the caller, as number 0. Within
// `body`, denormal numbers count as zero.
void for_each_tile(Parallel& parallel, int workers, int64_t tiles, Parallel::Body body);

}  // namespace oarlock::cpu::gemm
