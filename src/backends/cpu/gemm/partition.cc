#include "backends/cpu/gemm/partition.h"

#include "base/math.h"

namespace oarlock::cpu::gemm {
namespace {

// In vector operations, of which a core does some five thousand in a microsecond.
constexpr double kWorthSharing = 40e3;
constexpr double kLongestBlock = 32e6;

// Enough for a thread that starts late, or runs slowly, to be helped out.
constexpr int64_t kBlocksPerWorker = 4;

}  // namespace

Partition::Partition(const ProductSize& size, const MicroKernels& kernels, int threads,
                     int64_t most_rows)
    : size_(size) {
  // A few rows take as long as a whole tile of them, waiting for the right side to arrive.
  const double operations = static_cast<double>(size.batch) *
                            std::max(size.rows, kernels.tile_rows) *
                            ceil_div(size.columns, kernels.lanes) * (size.depth + 4);
  workers_ = workers_for(operations, threads);
  strip_ = size.rows < kernels.tile_rows ? 4 * kPanel : kernels.tile_columns;
  strips_ = ceil_div(size.columns, strip_);
  row_blocks_ = ceil_div(size.rows, most_rows);
  column_blocks_ = 1;

  const int64_t wanted = ceil_div(std::max(workers_ > 1 ? workers_ * kBlocksPerWorker : 1,
                                           static_cast<int64_t>(operations / kLongestBlock)),
                                  size.batch);
  if (row_blocks_ < wanted) {
    // Cutting one side makes every block read all of the other, so cut the larger one first.
    const int64_t most_row_blocks = std::max(row_blocks_, size.rows / (2 * kernels.tile_rows));
    if (size.rows > size.columns) row_blocks_ = std::min(wanted, most_row_blocks);
    column_blocks_ = std::min(ceil_div(wanted, row_blocks_), strips_);
    // The same number of strips in each block, if that takes few more blocks.
    for (int64_t count = column_blocks_; count <= std::min(2 * column_blocks_, strips_); ++count) {
      if (strips_ % count != 0 || row_blocks_ * count % workers_ != 0) continue;
      column_blocks_ = count;
      break;
    }
    if (row_blocks_ * column_blocks_ * 2 < wanted) {
      row_blocks_ = std::min(ceil_div(wanted, column_blocks_), most_row_blocks);
    }
  }
  block_rows_ = std::min(round_up(ceil_div(size.rows, row_blocks_), kernels.tile_rows), most_rows);
  block_rows_ = std::min(block_rows_, size.rows);
  row_blocks_ = ceil_div(size.rows, block_rows_);
  if (blocks() == 1) workers_ = 1;
}

Block Partition::block(int64_t index) const {
  if (row_blocks_ == 1 && column_blocks_ == 1) return {index, 0, size_.rows, 0, size_.columns};
  const int64_t across = index % column_blocks_;
  const int64_t down = index / column_blocks_;
  const int64_t row = down % row_blocks_ * block_rows_;
  const int64_t column = across * strips_ / column_blocks_ * strip_;
  const int64_t end = std::min((across + 1) * strips_ / column_blocks_ * strip_, size_.columns);
  return {down / row_blocks_, row, std::min(block_rows_, size_.rows - row), column, end - column};
}

int workers_for(double operations, int threads) { return operations < kWorthSharing ? 1 : threads; }

void for_each_tile(Parallel& parallel, int workers, int64_t tiles, Parallel::Body body) {
  if (workers > 1) return parallel.for_each(tiles, body);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    if (tile > 0) parallel.check_stop();
    body(tile, 0);
  }
}

}  // namespace oarlock::cpu::gemm
