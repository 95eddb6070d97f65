// Non-owning views of the matrices that the vector routines work on. Strides count elements.
#pragma once

#include <cstdint>

namespace oarlock::cpu::gemm {

// The columns in a panel of a packed matrix: one cache line for each row.
constexpr int64_t kPanel = 16;

// Fetches the cache line at base + offset, which need not exist.
inline void prefetch_line(const float* base, int64_t offset) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset * sizeof(float)));
}

struct Matrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// A matrix whose columns are adjacent within each panel.
struct Panels {
  const float* data = nullptr;
  int64_t panel_stride = 0;
  int64_t row_stride = kPanel;

  // `column` is a multiple of kPanel.
  Panels from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column / kPanel * panel_stride, panel_stride, row_stride};
  }
};

// The left side of a product. Each row consists of `segments` runs of `depth` elements. With a
// table, run s of row r starts at table[s * table_stride + r] + offset: that is how a convolution
// reads its windows in place. Without one, there is a single run, which is a row of `matrix`.
struct Rows {
  Matrix matrix;
  int64_t depth = 0;
  int64_t segments = 1;
  const float* const* table = nullptr;
  int64_t table_stride = 0;
  int64_t offset = 0;
  const float* zeros = nullptr;  // The table's entry for a run that lies wholly in the padding.

  bool is_padding(int64_t rows, int64_t segment) const {
    if (!zeros) return false;
    for (int64_t row = 0; row < rows; ++row) {
      if (table[segment * table_stride + row] != zeros) return false;
    }
    return true;
  }

  const float* run(int64_t row, int64_t segment) const {
    return table ? table[segment * table_stride + row] + offset
                 : matrix.data + row * matrix.row_stride;
  }

  Rows from(int64_t row) const {
    Rows rest = *this;
    if (table) {
      rest.table += row;
    } else {
      rest.matrix.data += row * matrix.row_stride;
    }
    return rest;
  }

  // With each run beginning `count` elements later.
  Rows without_first(int64_t count) const {
    Rows rest = *this;
    if (table) {
      rest.offset += count;
    } else {
      rest.matrix = matrix.from(0, count);
    }
    return rest;
  }
};

// The part of an epilogue that is applied in registers:
// min(max((x + addends[0]) * scale + addends[1], lower), upper), which keeps NaN.
struct Finish {
  Matrix addends[2];  // Absent if null. Their columns are adjacent.
  float scale = 1;
  float lower = 0;
  float upper = 0;
  bool has_scale = false;
  bool has_lower = false;
  bool has_upper = false;
};

// Where a block of results goes.
struct Target {
  float* data = nullptr;
  int64_t row_stride = 0;
  bool accumulate = false;         // Whether what is there is added in, before `finish`.
  const Finish* finish = nullptr;  // Optional.
  int64_t row = 0;                 // Of data[0] in the whole output, to find its addends.
  int64_t column = 0;

  Target from(int64_t down, int64_t across) const {
    return {data + down * row_stride + across,
            row_stride,
            accumulate,
            finish,
            row + down,
            column + across};
  }
};

// A rectangle of pixels in an image whose pixels are the rows of c.
struct TileTarget {
  Target c;               // At the top left pixel.
  int64_t line_rows = 0;  // From a pixel to the one below it.
  int64_t height = 0;
  int64_t width = 0;
  int64_t pixel_rows = 1;  // From a pixel to the one beside it.
};

}  // namespace oarlock::cpu::gemm
