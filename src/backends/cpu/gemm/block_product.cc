// The loops go by slice of the depth, then by chunk of columns, then by tile of rows. A chunk of
// the right side stays in the L2 cache while the tiles pass over it, and they share the fetching of
// the next chunk among them, so weights that start in memory arrive at an even rate and in time.
#include "backends/cpu/gemm/block_product.h"

#include <algorithm>

#include "backends/cpu/gemm/epilogue.h"
#include "base/math.h"

namespace oarlock::cpu::gemm {
namespace {

constexpr int64_t kWidestTile = 4 * kPanel;
constexpr int64_t kLineBytes = 64;

// An unpacked right side that is read in place is read this many rows abreast.
constexpr int64_t kStreamedDepth = 16;
// Up to this many rows, dot products beat packing a transposed right side.
constexpr int64_t kMostDotRows = 4;
// Up to this many columns, they beat filling a vector up with zeros.
constexpr int64_t kMostDotColumns = 4;
// How far a lone tile of rows fetches ahead in each panel.
constexpr int64_t kStreamAheadBytes = 2048;
constexpr int64_t kEightStreamsAheadBytes = 768;
// The rest of the epilogue waits for this many results, to spread the cost of a call.
constexpr int64_t kEpilogueBatch = 4096;

// A part of the depth: several whole segments, or a part of one.
struct Slice {
  Rows a;
  int64_t start;

  int64_t depth() const { return a.segments * a.depth; }
};

// The size of the fewest equal parts of `total` that are at most `limit`, a multiple of `unit`.
int64_t even_part(int64_t total, int64_t limit, int64_t unit) {
  return total <= limit ? total : round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

Slice slice_at(const Rows& a, int64_t start, int64_t limit) {
  Slice slice{a, start};
  if (a.segments * a.depth <= limit) return slice;
  const int64_t segment = start / a.depth;
  const int64_t within = start % a.depth;
  if (a.depth <= limit) {
    slice.a.segments = std::min(even_part(a.segments, limit / a.depth, 1), a.segments - segment);
  } else {
    slice.a.segments = 1;
    slice.a.depth = std::min(even_part(a.depth, limit, kPanel), a.depth - within);
  }
  slice.a.table += segment * a.table_stride;
  slice.a = slice.a.without_first(within);
  return slice;
}

int64_t bytes_between(const float* from, const float* to) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from));
}

class BlockMultiplier {
 public:
  BlockMultiplier(const MicroKernels& kernels, const BlockProduct& product)
      : kernels_(kernels),
        p_(product),
        depth_(product.a.segments * product.a.depth),
        tiles_(product.rows <= kernels.tile_rows ? 1 : ceil_div(product.rows, kernels.tile_rows)) {}

  void run() {
    const int64_t slice_depth = kernels_.blocking.depth;
    const bool in_place = p_.a.table || p_.a.matrix.column_stride == 1;
    if (p_.columns <= kMostDotColumns && p_.a.depth >= kPanel && tiles_ > 1) {
      for_each_slice(std::min(slice_depth, Blocking::kMostDepth), &BlockMultiplier::narrow);
    } else if (p_.packed.data) {
      // A lone tile uses nothing twice, so there is nothing to block for.
      for_each_slice(tiles_ == 1 && in_place ? depth_ : slice_depth, &BlockMultiplier::packed);
    } else if (p_.b.column_stride == 1 && tiles_ <= 2) {
      const bool small = depth_ * p_.columns <= kChunkFloats;
      for_each_slice(small ? slice_depth : kStreamedDepth, &BlockMultiplier::streamed);
    } else if (p_.b.row_stride == 1 && p_.rows <= kMostDotRows && in_place && !p_.a.table &&
               !p_.c.accumulate) {
      dot_products();
    } else {
      for_each_slice(slice_depth, &BlockMultiplier::packing);
    }
  }

 private:
  void for_each_slice(int64_t limit, void (BlockMultiplier::*multiply)(const Slice&)) {
    int64_t start = 0;
    do {
      Slice slice = slice_at(p_.a, start, limit);
      if (!slice.a.table && slice.a.matrix.column_stride != 1) gather_left(slice.a);
      (this->*multiply)(slice);
      start += slice.depth();
    } while (start < depth_);
  }

  void gather_left(Rows& a) const {
    kernels_.copy(a.matrix, p_.rows, a.depth, p_.left_scratch, a.depth);
    a.matrix = {p_.left_scratch, a.depth};
  }

  int64_t chunk_columns(const Slice& slice) const {
    const int64_t floats = kernels_.blocking.chunk_floats;
    if (slice.depth() * p_.columns <= floats) return p_.columns;
    const int64_t unit = p_.rows < kernels_.tile_rows ? kWidestTile : kernels_.tile_columns;
    // Chunks are alike, since each fetches as many panels ahead as it has itself.
    return even_part(p_.columns, std::max<int64_t>(floats / (slice.depth() * unit), 1) * unit,
                     unit);
  }

  Prefetch lone_tile_prefetch() const {
    // With AVX-512 a lone row reads eight panels, which is more than the processor keeps up with.
    const bool may_stay_cached = depth_ * p_.columns <= kernels_.blocking.left_floats;
    if (p_.rows == 1 && kernels_.lanes == 16 && !may_stay_cached)
      return {kEightStreamsAheadBytes, kLineBytes, 4};
    // Fewer panels read abreast arrive sooner if the processor is left to fetch them.
    const bool abreast = p_.rows == 1 || kernels_.tile_columns > kPanel;
    return abreast ? Prefetch{} : Prefetch{kStreamAheadBytes, kLineBytes, 4};
  }

  void packed(const Slice& slice) {
    const int64_t end = slice.start + slice.depth();
    if (tiles_ == 1) {
      return multiply_chunk(slice, p_.packed.from(slice.start, 0), 0, p_.columns,
                            lone_tile_prefetch());
    }
    // Four rows of a panel are four lines, and each tile fetches its share of them.
    const int64_t count = ceil_div(4, tiles_);
    const int64_t step = ceil_div(4 * kLineBytes, tiles_ * count);
    const int64_t chunk = chunk_columns(slice);
    for (int64_t column = 0; column < p_.columns; column += chunk) {
      const Panels b = p_.packed.from(slice.start, column);
      const float* next = column + chunk < p_.columns
                              ? p_.packed.from(slice.start, column + chunk).data
                          : end < depth_ ? p_.packed.from(end, 0).data
                                         : p_.next;
      multiply_chunk(slice, b, column, std::min(chunk, p_.columns - column),
                     next ? Prefetch{bytes_between(b.data, next), step, count} : Prefetch{});
    }
  }

  void packing(const Slice& slice) {
    const int64_t chunk = chunk_columns(slice);
    for (int64_t column = 0; column < p_.columns; column += chunk) {
      pack_and_multiply(slice, column, std::min(chunk, p_.columns - column));
    }
  }

  void streamed(const Slice& slice) {
    const int64_t whole = p_.columns / kPanel * kPanel;
    const Panels b{p_.b.from(slice.start, 0).data, kPanel, p_.b.row_stride};
    const int64_t row_bytes = p_.b.row_stride * static_cast<int64_t>(sizeof(float));
    const Prefetch along_rows{8 * kLineBytes, row_bytes, whole > 4 * kWidestTile ? 4 : 0};
    if (whole > 0) multiply_chunk(slice, b, 0, whole, along_rows);
    // A partial panel must not be read past its end.
    if (whole < p_.columns) pack_and_multiply(slice, whole, p_.columns - whole);
  }

  void dot_products() const {
    // Few enough columns to stay in cache from one row to the next.
    const int64_t chunk = round_up(kChunkFloats / (2 * depth_ + 1) + 1, 8);
    for (int64_t column = 0; column < p_.columns; column += chunk) {
      for (int64_t row = 0; row < p_.rows; ++row) {
        kernels_.dot({{p_.b.from(0, column).data, p_.b.column_stride}, depth_},
                     std::min(chunk, p_.columns - column), p_.a.matrix.from(row, 0).data,
                     p_.c.from(row, column).data, 1);
      }
    }
    if (p_.c.finish) kernels_.store({p_.c.data, p_.c.row_stride}, p_.c, p_.rows, p_.columns);
    if (p_.epilogue) p_.epilogue->run_rest(p_.c, p_.rows, p_.columns, p_.epilogue_scratch);
  }

  void narrow(const Slice& slice) {
    constexpr int64_t kRows = 64;
    const Matrix b = p_.packed.data ? Matrix{p_.packed.data, p_.packed.row_stride} : p_.b;
    alignas(kLineBytes) float columns[kMostDotColumns][Blocking::kMostDepth];
    kernels_.copy(b.from(slice.start, 0).transposed(), p_.columns, slice.depth(), columns[0],
                  Blocking::kMostDepth);
    const Target c = target_of(slice);
    for (int64_t row = 0; row < p_.rows; row += kRows) {
      const int64_t rows = std::min(kRows, p_.rows - row);
      float sums[kRows * kMostDotColumns];
      for (int64_t column = 0; column < p_.columns; ++column) {
        kernels_.dot(slice.a.from(row), rows, columns[column], sums + column, kMostDotColumns);
      }
      kernels_.store({sums, kMostDotColumns}, c.from(row, 0), rows, p_.columns);
    }
    if (is_last(slice) && p_.epilogue)
      p_.epilogue->run_rest(c, p_.rows, p_.columns, p_.epilogue_scratch);
  }

  bool is_last(const Slice& slice) const { return slice.start + slice.depth() == depth_; }

  Target target_of(const Slice& slice) const {
    Target c = p_.c;
    c.accumulate |= slice.start > 0;
    if (!is_last(slice)) c.finish = nullptr;
    return c;
  }

  void pack_and_multiply(const Slice& slice, int64_t column, int64_t columns) const {
    kernels_.pack(p_.b.from(slice.start, column), slice.depth(), columns, p_.right_scratch);
    multiply_chunk(slice, {p_.right_scratch, slice.depth() * kPanel}, column, columns, {});
  }

  // `prefetch` is that of the first tile.
  void multiply_chunk(const Slice& slice, const Panels& b, int64_t column, int64_t columns,
                      Prefetch prefetch) const {
    const bool has_rest = is_last(slice) && p_.epilogue && p_.epilogue->has_rest();
    const Target c = target_of(slice).from(0, column);
    // The first chunk finds the left side in a far cache, where the processor is slow to notice
    // each new row. Short rows follow each other closely enough.
    const bool fetches_left =
        c.column == 0 && p_.epilogue && tiles_ > 1 && !slice.a.table && slice.depth() >= 4 * kPanel;
    // The last tiles are each a row short, since one very short tile would be slow.
    const int64_t most_rows = tiles_ == 1 ? p_.rows : ceil_div(p_.rows, tiles_);
    const int64_t full_tiles = p_.rows - (most_rows - 1) * tiles_;
    prefetch.target = p_.epilogue && slice.depth() >= 2 * kPanel;
    int64_t finished = 0;
    for (int64_t tile = 0, row = 0; tile < tiles_; ++tile) {
      const int64_t rows = tile < full_tiles ? most_rows : most_rows - 1;
      if (fetches_left) prefetch.left_ahead = rows * slice.a.matrix.row_stride;
      kernels_.multiply(slice.a.from(row), b, c.from(row, 0), rows, columns, prefetch);
      prefetch.ahead += slice.depth() / 4 * prefetch.count * prefetch.step;
      row += rows;
      if (has_rest && (row == p_.rows || (row - finished) * columns >= kEpilogueBatch)) {
        p_.epilogue->run_rest(c.from(finished, 0), row - finished, columns, p_.epilogue_scratch);
        finished = row;
      }
    }
  }

  const MicroKernels& kernels_;
  const BlockProduct& p_;
  const int64_t depth_;
  const int64_t tiles_;
};

}  // namespace

int64_t left_scratch_floats(int64_t rows, int64_t depth) {
  return rows * std::min(depth, Blocking::kMostDepth);
}

int64_t right_scratch_floats(int64_t depth, int64_t columns) {
  const int64_t slice = std::min(depth, Blocking::kMostDepth);
  return std::min(slice * round_up(columns, kPanel),
                  Blocking::kMostChunkFloats + slice * kWidestTile);
}

void multiply_block(const MicroKernels& kernels, const BlockProduct& product) {
  BlockMultiplier(kernels, product).run();
}

}  // namespace oarlock::cpu::gemm
