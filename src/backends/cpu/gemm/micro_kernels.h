// The innermost loops of products and convolutions, for one instruction set. They keep no state.
#pragma once

#include "backends/cpu/caches.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/simd/copy_loops.h"

namespace oarlock::cpu::gemm {

// What a product fetches into the L2 cache as it goes: for every four rows of the right side that
// it reads, `count` lines from each panel, `step` bytes apart, beginning `ahead` bytes after the
// panel's own start. The addresses need not be valid.
struct Prefetch {
  int64_t ahead = 0;
  int64_t step = 0;
  int64_t count = 0;
  // Unless 0, the first columns also fetch what lies this many elements after each of the left
  // side.
  int64_t left_ahead = 0;
  // Whether each tile first fetches where its results go, and their addends.
  bool target = false;
};

// How much of a product is worked on at a time, from the sizes of the caches.
struct Blocking {
  static constexpr int64_t kMostDepth = 512;
  static constexpr int64_t kMostChunkFloats = 32768;

  // A slice of the depth, with which a tile of rows of the left side stays in the first cache.
  int64_t depth = 0;
  // The second cache holds a block of the left side, a chunk of the right, and the next chunk.
  int64_t left_floats = 0;
  int64_t chunk_floats = 0;
};

struct MicroKernels {
  int64_t lanes;
  int64_t tile_rows;     // The most rows that stay in registers.
  int64_t tile_columns;  // The columns that do so with that many rows: a multiple of kPanel.

  // c = a b, for at most `tile_rows` rows. The columns of a.matrix are adjacent. The last panel of
  // b is read whole.
  void (*multiply)(const Rows& a, const Panels& b, const Target& c, int64_t rows, int64_t columns,
                   const Prefetch& prefetch);

  // c[r * c_stride] = the dot product of row r of a and the vector b. Columns are adjacent.
  void (*dot)(const Rows& a, int64_t rows, const float* b, float* c, int64_t c_stride);

  // c[r][j] = the sum over the segments s of a's table of a[r][s][j] * weights[s][j], for
  // j < a.depth.
  void (*depthwise)(const Rows& a, const float* weights, const Target& c, int64_t rows);

  void (*pack_adjacent_columns)(const Matrix& source, int64_t rows, int64_t columns, float* panels);

  // Passes finished sums on to c, which they may be themselves. Their columns are adjacent.
  void (*store)(const Matrix& sums, const Target& c, int64_t rows, int64_t columns);

  // target = source * factor. They may be the same.
  void (*scale)(const float* source, float factor, float* target, int64_t count);

  // Does nothing but multiply and add, `rounds` times over. Gives the number of operations.
  double (*spin)(int64_t rounds);

  CopyLoop copy_loop;
  Blocking blocking;

  // Both take a source with any strides. pack() writes [ceil(columns / kPanel), rows, kPanel], and
  // fills the last panel up with zeros.
  void pack(const Matrix& source, int64_t rows, int64_t columns, float* panels) const;
  void copy(const Matrix& source, int64_t rows, int64_t columns, float* target,
            int64_t target_row_stride) const {
    if (rows == 0 || columns == 0) return;
    copy_loop(rows, columns, {source.data, source.row_stride, source.column_stride}, target,
              target_row_stride);
  }
};

MicroKernels micro_kernels(Isa isa, const CacheSizes& caches = cache_sizes());

}  // namespace oarlock::cpu::gemm
