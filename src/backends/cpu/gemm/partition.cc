#include "backends/cpu/gemm/partition.h"

#include <limits>
#include <numeric>

#include "backends/cpu/denormals.h"
#include "base/math.h"

namespace oarlock::cpu::gemm {
namespace {

// In vector operations, of which a core does some five thousand in a microsecond.
constexpr double kWorthSharing = 40e3;
constexpr double kLongestBlock = 32e6;
// These wait for memory, and so take far longer. With AVX-512 they read about 10 MB.
constexpr double kLongestBlockOfOneRow = 1e6;

// Enough for a thread that starts late, or runs slowly, to be helped out.
constexpr int64_t kBlocksPerWorker = 4;

// Fitted to kernel_bench. Bringing a block's part of the right side into the cache costs as much as
// this many more rows, and its part of the left side as much as this many more vectors of columns.
constexpr double kRowsOfOverhead = 5;
constexpr double kVectorsOfOverhead = 1;
// On average the workers wait this share of a block for the last one to end.
constexpr double kWaitForLastBlock = 0.25;
// A worker that has whole rows to itself finds them in its own cache in the next kernel.
constexpr double kOwnRowsFactor = 0.95;

}  // namespace

Partition::Partition(const ProductSize& size, const MicroKernels& kernels, int threads,
                     int64_t most_rows)
    : batch_(size.batch) {
  // A few rows take as long as a whole tile of them, waiting for the right side to arrive.
  const double operations = static_cast<double>(size.batch) *
                            std::max(size.rows, kernels.tile_rows) *
                            ceil_div(size.columns, kernels.lanes) * (size.depth + 4);
  workers_ = workers_for(operations, threads);
  // A lone row waits for memory, so even shares count for more than whole strips.
  const int64_t few_rows_strip = size.rows == 1 ? kPanel : 4 * kPanel;
  const int64_t strip = size.rows < kernels.tile_rows ? few_rows_strip : kernels.tile_columns;
  if (size.columns > strip) {
    const int64_t slice = std::clamp<int64_t>(size.depth, 1, kernels.blocking.depth);
    most_rows = std::min(most_rows, kernels.blocking.left_floats / slice);
  }
  columns_ = {size.columns, strip, ceil_div(size.columns, strip)};
  rows_ = {size.rows, 1, size.rows, ceil_div(size.rows, std::max(most_rows, kernels.tile_rows))};
  const double longest = size.rows == 1 ? kLongestBlockOfOneRow : kLongestBlock;
  const auto fewest_blocks = static_cast<int64_t>(operations / longest);
  if (workers_ > 1 || fewest_blocks > blocks()) choose_parts(kernels, fewest_blocks);
  if (blocks() == 1) workers_ = 1;
}

// Tries a few numbers of row parts, each with the column parts that make whole rounds of blocks.
void Partition::choose_parts(const MicroKernels& kernels, int64_t fewest_blocks) {
  const int64_t fewest_row_parts = rows_.parts;
  const int64_t most_row_parts = std::max(fewest_row_parts, rows_.size / kernels.tile_rows);
  const int64_t fewest_rounds = ceil_div(std::max(fewest_blocks, blocks()), workers_);
  // Each stream of a lone row takes a while to get going.
  const int64_t choices = batch_ * rows_.size == 1 ? 1 : kBlocksPerWorker;
  double best = std::numeric_limits<double>::infinity();
  const auto consider = [&](int64_t row_parts) {
    if (row_parts > most_row_parts) return;
    for (int64_t rounds = fewest_rounds; rounds < fewest_rounds + choices; ++rounds) {
      const int64_t column_parts =
          std::clamp<int64_t>(rounds * workers_ / (batch_ * row_parts), 1, columns_.units);
      // Blocks that are too long to be stopped in time are a last resort.
      const double shortfall = static_cast<double>(fewest_blocks) /
                               static_cast<double>(2 * batch_ * row_parts * column_parts);
      const double time = estimate(kernels, row_parts, column_parts) * std::max(shortfall, 1.0);
      if (time >= best) continue;
      best = time;
      rows_.parts = row_parts;
      columns_.parts = column_parts;
    }
  };
  const int64_t in_one_round = workers_ / std::gcd<int64_t>(workers_, batch_);
  for (int64_t more = 0; more < 8; ++more) consider(fewest_row_parts + more);
  for (const int64_t divisor : {4, 3, 2})
    consider(round_up(fewest_row_parts, std::max<int64_t>(in_one_round / divisor, 1)));
  for (int64_t more = 0; more < kBlocksPerWorker; ++more)
    consider(round_up(fewest_row_parts, in_one_round) + more * in_one_round);
  consider(
      std::clamp(ceil_div(fewest_rounds * workers_, batch_), fewest_row_parts, most_row_parts));
}

double Partition::estimate(const MicroKernels& kernels, int64_t row_parts,
                           int64_t column_parts) const {
  const int64_t rows = ceil_div(rows_.size, row_parts);
  // A tile that is more than a row short has too few sums to keep the units busy.
  const int64_t rows_paid =
      std::max(rows, ceil_div(rows, kernels.tile_rows) * (kernels.tile_rows - 1));
  const int64_t vectors = ceil_div(columns_.units, column_parts) * columns_.unit / kernels.lanes;
  const int64_t rounds = ceil_div(batch_ * row_parts * column_parts, workers_);
  return (static_cast<double>(rows_paid) + kRowsOfOverhead) *
         (static_cast<double>(vectors) + kVectorsOfOverhead) *
         (static_cast<double>(rounds) + (workers_ > 1 ? kWaitForLastBlock : 0)) *
         (batch_ * row_parts % workers_ == 0 ? kOwnRowsFactor : 1);
}

int64_t Partition::block_rows() const { return ceil_div(rows_.size, rows_.parts); }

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
  const auto flushing = [&](int64_t tile, int worker) {
    const FlushDenormals scope;
    body(tile, worker);
  };
  if (workers > 1) return parallel.for_each(tiles, flushing);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    if (tile > 0) parallel.check_stop();
    flushing(tile, 0);
  }
}

}  // namespace oarlock::cpu::gemm
