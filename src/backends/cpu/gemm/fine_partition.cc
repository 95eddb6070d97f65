#include "backends/cpu/gemm/fine_partition.h"

#include "backends/cpu/gemm/tall_tile.h"
#include "base/math.h"

namespace oarlock::cpu::gemm {
namespace {

// Enough to pay for fetching a left side again that did not stay in the cache.
constexpr int64_t kRefetchColumns = 192;

bool suits_tall_tile(int64_t rows, int64_t columns, const MicroKernels& kernels) {
  if (kernels.lanes != TallTile::kLanes || columns == 0) return false;
  // A narrow last strip is slow, so it must be one of several, or the only one.
  return ceil_div(rows, ceil_div(rows, TallTile::kRows)) > kernels.tile_rows &&
         (columns < TallTile::kColumns || columns % TallTile::kColumns == 0 ||
          columns > 4 * TallTile::kColumns);
}

}  // namespace

MicroKernels with_best_tile(MicroKernels kernels, int64_t rows, int64_t columns) {
  if (suits_tall_tile(rows, columns, kernels)) {
    kernels.tile_rows = TallTile::kRows;
    kernels.tile_columns = TallTile::kColumns;
  }
  return kernels;
}

FinePartition::FinePartition(const ProductSize& size, const MicroKernels& kernels, int threads,
                             bool in_place, int64_t most_rows)
    : kernels_(kernels), coarse_(size, kernels, threads, most_rows) {
  if (!in_place || coarse_.blocks() == 0) return;
  kernels_ = with_best_tile(kernels, block_rows(), coarse_.block(0).columns);
  Blocking& blocking = kernels_.blocking;
  if (kernels_.tile_rows > kernels.tile_rows) {
    // A strip flushes the first cache anyway, so it may as well take an eighth of the second.
    const int64_t deepest = blocking.left_floats / std::max(4 * TallTile::kColumns, block_rows());
    blocking.depth = std::max(blocking.depth, deepest / kPanel * kPanel);
  }
  // A lone tile of rows waits for memory, which favours long streams.
  if (workers() == 1 || block_rows() <= kernels_.tile_rows) return;
  const int64_t depth = std::max<int64_t>(size.depth, 1);
  const int64_t columns = block_rows() * depth <= blocking.left_floats
                              ? blocking.chunk_floats / std::min(depth, blocking.depth)
                              : kRefetchColumns;
  const int64_t strip = kernels_.tile_columns;
  const int64_t strips = ceil_div(coarse_.block(0).columns, strip);
  pieces_ = std::max<int64_t>(ceil_div(strips, std::max<int64_t>(columns / strip, 1)), 1);
}

Block FinePartition::block(int64_t index) const {
  if (pieces_ == 1) return coarse_.block(index);
  Block block = coarse_.block(index / pieces_);
  const int64_t strip = kernels_.tile_columns;
  const auto start_of = [&, columns = block.columns](int64_t piece) {
    return std::min(piece * ceil_div(columns, strip) / pieces_ * strip, columns);
  };
  const int64_t start = start_of(index % pieces_);
  block.column += start;
  block.columns = start_of(index % pieces_ + 1) - start;
  return block;
}

}  // namespace oarlock::cpu::gemm
