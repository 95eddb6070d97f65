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
    : batch_(size.batch) {
  // A few rows take as long as a whole tile of them, waiting for the right side to arrive.
  const double operations = static_cast<double>(size.batch) *
                            std::max(size.rows, kernels.tile_rows) *
                            ceil_div(size.columns, kernels.lanes) * (size.depth + 4);
  workers_ = workers_for(operations, threads);
  const int64_t strip = size.rows < kernels.tile_rows ? 4 * kPanel : kernels.tile_columns;
  columns_ = {size.columns, strip, ceil_div(size.columns, strip)};
  rows_ = {size.rows, kernels.tile_rows, ceil_div(size.rows, kernels.tile_rows)};
  rows_.parts = ceil_div(rows_.units, std::max<int64_t>(most_rows / rows_.unit, 1));
  const int64_t most_row_parts = std::max(rows_.parts, size.rows / (2 * rows_.unit));

  const int64_t wanted = ceil_div(std::max(workers_ > 1 ? workers_ * kBlocksPerWorker : 1,
                                           static_cast<int64_t>(operations / kLongestBlock)),
                                  batch_);
  if (rows_.parts < wanted) {
    // Cutting one side makes every block read all of the other, so cut the larger one first.
    if (size.rows > size.columns) rows_.parts = std::min(wanted, most_row_parts);
    columns_.parts = std::min(ceil_div(wanted, rows_.parts), columns_.units);
    // Equal parts, and as many for each worker, if that takes few more of them.
    for (int64_t parts = columns_.parts;
         parts > 1 && parts <= std::min(2 * columns_.parts, columns_.units); ++parts) {
      if (columns_.units % parts != 0 || batch_ * rows_.parts * parts % workers_ != 0) continue;
      columns_.parts = parts;
      break;
    }
    if (rows_.parts * columns_.parts * 2 < wanted) {
      rows_.parts = std::min(ceil_div(wanted, columns_.parts), most_row_parts);
    }
  }
  if (blocks() % workers_ != 0 && rows_.parts > 1) {
    rows_.parts = std::min(round_up(rows_.parts, workers_), most_row_parts);
  }
  if (blocks() == 1) workers_ = 1;
}

int64_t Partition::block_rows() const {
  return std::min(ceil_div(rows_.units, rows_.parts) * rows_.unit, rows_.size);
}

Block Partition::block(int64_t index) const {
  if (rows_.parts == 1 && columns_.parts == 1) return {index, 0, rows_.size, 0, columns_.size};
  const int64_t across = index % columns_.parts;
  const int64_t down = index / columns_.parts % rows_.parts;
  const int64_t row = rows_.start_of(down);
  const int64_t column = columns_.start_of(across);
  return {index / columns_.parts / rows_.parts, row, rows_.start_of(down + 1) - row, column,
          columns_.start_of(across + 1) - column};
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
