#include "backends/cpu/gemm/micro_kernels.h"

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/multiply-inl.h"
#include "backends/cpu/gemm/tall_tile.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

template <int kRows>
HWY_INLINE void dot_tile(const Rows& a, int64_t row, const float* b, float* c, int64_t c_stride) {
  const int64_t depth = a.depth;
  const int64_t next_tile = kRows * a.matrix.row_stride;
  Floats sums[kRows][1];
  clear_tile(sums);
  for (int64_t segment = 0; segment < a.segments; ++segment, b += depth) {
    const float* left[kRows];
    OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) left[r] = a.run(row + r, segment);
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      const Floats right = LoadFloats(b + k);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        if (next_tile != 0) prefetch_line(left[r], k + next_tile);
        add_product(sums[r][0], LoadFloats(left[r] + k), right);
      }
    }
    if (k < depth) {
      const Floats right = LoadFirst(b + k, depth - k);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        add_product(sums[r][0], LoadFirst(left[r] + k, depth - k), right);
      }
    }
  }
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) c[(row + r) * c_stride] =
      HorizontalSum(sums[r][0]);
}

void dot(const Rows& a, int64_t rows, const float* b, float* c, int64_t c_stride) {
  int64_t row = 0;
  for (; row + 8 <= rows; row += 8) dot_tile<8>(a, row, b, c, c_stride);
  for (; row < rows; ++row) dot_tile<1>(a, row, b, c, c_stride);
}

template <int kRows, int kVectors, bool kPartial>
HWY_INLINE void depthwise_tile(const Rows& a, const float* weights, const Target& c, int64_t row,
                               int64_t column) {
  const int64_t count = a.depth - column;
  Floats sums[kRows][kVectors];
  clear_tile(sums);
  const float* const* table = a.table + row;
  weights += column;
  for (int64_t tap = 0; tap < a.segments; ++tap, table += a.table_stride, weights += a.depth) {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats weight = kPartial ? LoadFirst(weights, count) : LoadFloats(weights + v * kLanes);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        const float* source = table[r] + column + v * kLanes;
        const Floats x = kPartial ? LoadFirst(source, count) : LoadFloats(source);
        sums[r][v] = hn::MulAdd(x, weight, sums[r][v]);
      }
    }
  }
  store_tile<kPartial>(sums, c, row, column, count);
}

template <int kRows>
HWY_INLINE void depthwise_rows(const Rows& a, const float* weights, const Target& c, int64_t row) {
  int64_t column = 0;
  for (; column + 2 * kLanes <= a.depth; column += 2 * kLanes) {
    depthwise_tile<kRows, 2, false>(a, weights, c, row, column);
  }
  if (column + kLanes <= a.depth) {
    depthwise_tile<kRows, 1, false>(a, weights, c, row, column);
    column += kLanes;
  }
  if (column < a.depth) depthwise_tile<kRows, 1, true>(a, weights, c, row, column);
}

void depthwise(const Rows& a, const float* weights, const Target& c, int64_t rows) {
  int64_t row = 0;
  for (; row + 6 <= rows; row += 6) depthwise_rows<6>(a, weights, c, row);
  for (; row < rows; ++row) depthwise_rows<1>(a, weights, c, row);
}

// Row by row, so that the source is read in order.
void pack_adjacent_columns(const Matrix& source, int64_t rows, int64_t columns, float* panels) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = source.data + row * source.row_stride;
    float* to = panels + row * kPanel;
    int64_t left = columns;
    for (; left >= kPanel; left -= kPanel, from += kPanel, to += rows * kPanel) {
      OARLOCK_UNROLLED for (int i = 0; i < kPanel; i += kLanes) {
        StoreFloats(LoadFloats(from + i), to + i);
      }
    }
    for (int i = 0; left > 0 && i < kPanel; i += kLanes) {
      const int64_t count = std::min<int64_t>(left - i, kLanes);
      StoreFloats(count > 0 ? LoadFirst(from + i, count) : hn::Zero(kFloats), to + i);
    }
  }
}

void scale(const float* source, float factor, float* target, int64_t count) {
  const Floats by = Splat(factor);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    StoreFloats(hn::Mul(LoadFloats(source + i), by), target + i);
  if (i < count) StoreFirst(hn::Mul(LoadFirst(source + i, count - i), by), target + i, count - i);
}

double spin(int64_t rounds) {
  // Volatile, so that the compiler can neither work the result out nor drop it.
  volatile float opaque = 0.5f;
  const Floats half = Splat(opaque);
  Floats sums[kSums];
  OARLOCK_UNROLLED for (int i = 0; i < kSums; ++i) sums[i] = Splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    OARLOCK_UNROLLED for (int i = 0; i < kSums; ++i) sums[i] = hn::MulAdd(sums[i], half, half);
  }
  OARLOCK_UNROLLED for (int i = 0; i < kSums; ++i) opaque = HorizontalSum(sums[i]);
  return 2.0 * kLanes * kSums * static_cast<double>(rounds);
}

void multiply_tile(const Rows& a, const Panels& b, const Target& c, int64_t rows, int64_t columns,
                   const Prefetch& prefetch) {
  // On Ice Lake, eight streams draw a tenth more from memory than four.
  if constexpr (kLanes == 16) {
    if (rows == 1) return multiply_rows<1, 8>(a, b, c, 0, columns, prefetch);
  }
  constexpr int kMostRows = kLanes == TallTile::kLanes ? TallTile::kRows : kTileRows;
  multiply<kMostRows>(a, b, c, rows, columns, prefetch);
}

constexpr MicroKernels kMicroKernels{.lanes = kLanes,
                                     .tile_rows = kTileRows,
                                     .tile_columns = panels_for(kTileRows) * kPanel,
                                     .multiply = multiply_tile,
                                     .dot = dot,
                                     .depthwise = depthwise,
                                     .pack_adjacent_columns = pack_adjacent_columns,
                                     .store = store_block,
                                     .scale = scale,
                                     .spin = spin};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

MicroKernels micro_kernels(Isa isa, const CacheSizes& caches) {
  MicroKernels kernels = OARLOCK_FOR_ISA(isa, kMicroKernels);
  kernels.copy_loop = copy_loop(sizeof(float), isa);
  const int64_t first = caches.first / int64_t{sizeof(float)};
  const int64_t second = caches.second / int64_t{sizeof(float)};
  kernels.blocking = {
      .depth = std::clamp<int64_t>(first / 16 / kPanel * kPanel, 128, Blocking::kMostDepth),
      .left_floats = second / 2,
      .chunk_floats = std::clamp<int64_t>(second / 4, 4096, Blocking::kMostChunkFloats)};
  return kernels;
}

void MicroKernels::pack(const Matrix& source, int64_t rows, int64_t columns, float* panels) const {
  if (source.column_stride == 1) return pack_adjacent_columns(source, rows, columns, panels);
  for (int64_t column = 0; column < columns; column += kPanel, panels += rows * kPanel) {
    const int64_t width = std::min(kPanel, columns - column);
    if (width < kPanel) std::fill_n(panels, rows * kPanel, 0.0F);
    copy(source.from(0, column), rows, width, panels, kPanel);
  }
}

}  // namespace oarlock::cpu::gemm
#endif
