// The register tile of every product. Compiled once for each Highway target.
#if defined(OARLOCK_GEMM_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_GEMM_MULTIPLY_INL_H
#undef OARLOCK_GEMM_MULTIPLY_INL_H
#else
#define OARLOCK_GEMM_MULTIPLY_INL_H
#endif

#include <algorithm>

#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

constexpr int kPanelVectors = kPanel / kLanes;
// Three quarters of the registers hold sums.
constexpr int kSums = kLanes == 16 || HWY_ARCH_ARM_A64 ? 24 : 12;
constexpr int kTileRows = std::clamp(kSums / kPanelVectors, 1, 6);

// Fewer rows leave room for more panels, each of which is a stream from memory of its own.
constexpr int panels_for(int rows) { return std::clamp(kSums / (rows * kPanelVectors), 1, 4); }

template <int kRows>
HWY_NOINLINE void store_rows(const Matrix sums, const Target c, int64_t columns) {
  Floats tile[kRows][1];
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) {
    OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
      tile[r][0] = LoadFloats(sums.data + r * sums.row_stride + column);
    }
    store_tile(tile, c, 0, column);
  }
  if (column == columns) return;
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
    tile[r][0] = LoadFirst(sums.data + r * sums.row_stride + column, columns - column);
  }
  store_tile<true>(tile, c, 0, column, columns - column);
}

inline void store_block(const Matrix& sums, const Target& c, int64_t rows, int64_t columns) {
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows)
    store_rows<kTileRows>(sums.from(row, 0), c.from(row, 0), columns);
  for (; row < rows; ++row) store_rows<1>(sums.from(row, 0), c.from(row, 0), columns);
}

// Adds the outer product of column k of a and the row at b.
template <int kRows, int kVectors>
HWY_INLINE void add_outer_product(Floats (&sums)[kRows][kVectors], const float* (&a)[kRows],
                                  int64_t k, const float* b, int64_t panel_stride) {
  Floats right[kVectors];
  OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
    right[v] = LoadFloats(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
  }
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
    const Floats left = Splat(a[r][k]);
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) { add_product(sums[r][v], left, right[v]); }
  }
}

// Fetches a line of each panel into the second cache.
template <int kPanels>
HWY_INLINE void prefetch_panels(uintptr_t address, int64_t panel_stride) {
  OARLOCK_UNROLLED for (int p = 0; p < kPanels; ++p) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + p * panel_stride * sizeof(float)), 0,
                       2);
  }
}

// Fetches what storing a tile will touch, so that it has arrived when the sums are ready.
template <int kRows, int kPanels>
HWY_INLINE void prefetch_target(const Target& c, int64_t column) {
  const auto prefetch_tile = [](const float* first, int64_t row_stride) {
    OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
      OARLOCK_UNROLLED for (int p = 0; p < kPanels; ++p) {
        prefetch_line(first, r * row_stride + p * kPanel);
      }
    }
  };
  prefetch_tile(c.data + column, c.row_stride);
  if (!c.finish) return;
  for (const Matrix& addend : c.finish->addends) {
    if (addend.row_stride != 0)
      prefetch_tile(addend.from(c.row, c.column + column).data, addend.row_stride);
  }
}

// The columns [column, end), kVectors vectors at a time. Only the last panel may be partial.
// kPacked promises a packed right side and one line to fetch, which leaves registers for all the
// addresses.
template <int kRows, int kVectors, bool kPacked = false>
HWY_NOINLINE void multiply_strips(const Rows& a, const Panels& b, const Target& c, int64_t column,
                                  int64_t end, const Prefetch& prefetch) {
  if constexpr (!kPacked && kRows >= kTileRows - 1) {
    if (b.row_stride == kPanel && prefetch.count <= 1)
      return multiply_strips<kRows, kVectors, true>(a, b, c, column, end, prefetch);
  }
  constexpr int kPanels = (kVectors + kPanelVectors - 1) / kPanelVectors;
  constexpr int kColumns = kVectors * kLanes;
  const int64_t panel_stride = b.panel_stride;
  const int64_t row_stride = kPacked ? kPanel : b.row_stride;
  const int64_t depth = a.depth;
  for (; column < end; column += kColumns) {
    Floats sums[kRows][kVectors];
    clear_tile(sums);
    if (prefetch.target) prefetch_target<kRows, kPanels>(c, column);
    const int64_t left_ahead = column == 0 ? prefetch.left_ahead : 0;
    // The left side is fetched once for each of its cache lines, or never.
    const int64_t within_line = left_ahead != 0 ? kPanel - 1 : 0;
    const float* right = b.from(0, column).data;
    uintptr_t fetch = reinterpret_cast<uintptr_t>(right) + prefetch.ahead;
    for (int64_t segment = 0; segment < a.segments; ++segment) {
      if (a.is_padding(kRows, segment)) {
        right += depth * row_stride;
        continue;
      }
      const float* left[kRows];
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) left[r] = a.run(r, segment);
      int64_t k = 0;
      for (; k + 4 <= depth; k += 4) {
        for (int64_t i = kPacked ? 1 : prefetch.count; i > 0; --i, fetch += prefetch.step) {
          prefetch_panels<kPanels>(fetch, panel_stride);
        }
        if ((k & within_line) == 4) {
          OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) prefetch_line(left[r], k + left_ahead);
        }
        OARLOCK_UNROLLED for (int i = 0; i < 4; ++i, right += row_stride) {
          add_outer_product(sums, left, k + i, right, panel_stride);
        }
      }
      for (; k < depth; ++k, right += row_stride) {
        add_outer_product(sums, left, k, right, panel_stride);
      }
    }
    if (column + kColumns <= end) {
      store_tile(sums, c, 0, column);
    } else {
      HWY_ALIGN float spilled[kRows * kColumns];
      store_tile(sums, Target{spilled, kColumns}, 0, 0);
      store_rows<kRows>({spilled, kColumns}, c.from(0, column), end - column);
    }
  }
}

// The same for the case that takes nearly all the time, with nothing to decide on the way: whole
// strips of a packed right side, a plain left side, a depth that divides by 4, and one line to
// fetch.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_plain_strips(const Rows& a, const Panels& b, const Target& c,
                                        int64_t column, int64_t end, const Prefetch& prefetch) {
  constexpr int kPanels = kVectors / kPanelVectors;
  const int64_t panel_stride = b.panel_stride;
  const int64_t depth = a.depth;
  const int64_t step = prefetch.step;
  const float* left[kRows];
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) left[r] = a.matrix.from(r, 0).data;
  const float* strip = b.from(0, column).data;
  for (; column < end; column += kPanels * kPanel, strip += kPanels * panel_stride) {
    Floats sums[kRows][kVectors];
    clear_tile(sums);
    if (prefetch.target) prefetch_target<kRows, kPanels>(c, column);
    const float* right = strip;
    uintptr_t fetch = reinterpret_cast<uintptr_t>(right) + prefetch.ahead;
    int64_t k = 0;
    do {
      prefetch_panels<kPanels>(fetch, panel_stride);
      fetch += step;
      OARLOCK_UNROLLED for (int i = 0; i < 4; ++i, right += kPanel) {
        add_outer_product(sums, left, k + i, right, panel_stride);
      }
    } while ((k += 4) < depth);
    store_tile(sums, c, 0, column);
  }
}

// Covers the columns from `column` on with strips of kPanels, and the rest with a narrower one.
template <int kRows, int kPanels = panels_for(kRows)>
HWY_INLINE void multiply_rows(const Rows& a, const Panels& b, const Target& c, int64_t column,
                              int64_t columns, const Prefetch& prefetch) {
  constexpr int64_t kColumns = kPanels * kPanel;
  const int64_t strips = (columns - column + kPanel - 1) / kColumns;
  const int64_t end = std::min(column + strips * kColumns, columns);
  if (end > column) multiply_strips<kRows, kPanels * kPanelVectors>(a, b, c, column, end, prefetch);
  if constexpr (kPanels > 1) {
    if (end < columns) multiply_rows<kRows, kPanels - 1>(a, b, c, end, columns, prefetch);
  }
}

template <int kRows = kTileRows>
void multiply(const Rows& a, const Panels& b, const Target& c, int64_t rows, int64_t columns,
              const Prefetch& prefetch) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply<kRows - 1>(a, b, c, rows, columns, prefetch);
  }
  int64_t column = 0;
  if constexpr (kRows >= kTileRows - 1) {
    if (!a.table && a.depth % 4 == 0 && a.depth > 0 && b.row_stride == kPanel &&
        prefetch.count <= 1) {
      constexpr int kVectors = panels_for(kRows) * kPanelVectors;
      column = columns - columns % (kVectors * kLanes);
      const int64_t first = prefetch.left_ahead == 0 ? 0 : std::min(column, kVectors * kLanes);
      if (first > 0) multiply_strips<kRows, kVectors>(a, b, c, 0, first, prefetch);
      multiply_plain_strips<kRows, kVectors>(a, b, c, first, column, prefetch);
      if (column == columns) return;
    }
  }
  if constexpr (kPanelVectors == 2) {
    if (const int64_t rest = columns % kPanel; rest > 0 && rest <= kLanes) {
      multiply_rows<kRows>(a, b, c, column, columns - rest, prefetch);
      return multiply_strips<kRows, 1>(a, b, c, columns - rest, columns, prefetch);
    }
  }
  multiply_rows<kRows>(a, b, c, column, columns, prefetch);
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
