// Non-owning views of what an 8-bit product reads and writes. Strides count elements.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu {

// The left side. Each row consists of `segments` runs of `length` bytes, both of any size. With a
// table, run s of row r starts at table[s * table_stride + r] + offset, and a null entry stands for
// a run of the zero point: that is how a convolution reads its windows. Without one, there is a
// single run, which starts at data + r * row_stride.
struct ByteRows {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t length = 0;
  int64_t segments = 1;
  const uint8_t* const* table = nullptr;
  int64_t table_stride = 0;
  int64_t offset = 0;
  bool is_signed = false;  // Whether the bytes are int8.
  int32_t zero_point = 0;  // In the range of their type.
};

// One value for each column, or one for them all. Absent if null.
template <class T>
struct PerColumn {
  const T* data = nullptr;
  bool varies = true;
};

// The right side, packed as prim::kByteMatMul takes it, with zeros after its last row.
struct BytePanels {
  const int8_t* data = nullptr;
  PerColumn<int32_t> zero_points;
};

// Makes the code min(max(rint(x) + zero_point, lower), upper). The bounds lie in the range of uint8
// or of int8, which is all that tells the two apart. NaN gives `lower`.
struct Rounding {
  int32_t zero_point = 0;
  int32_t lower = 0;
  int32_t upper = 255;
};

// A quantised sum that follows the product. With c the product's own code, and r the residual's,
// the result is rounding((c - its zero point) * product_scale + (r - zero_point) * scale).
struct ByteResidual {
  const uint8_t* data = nullptr;  // Absent if null. Laid out as the result is.
  bool is_signed = false;
  int32_t zero_point = 0;
  float scale = 1;
  float product_scale = 1;
  bool rounds_product = true;  // If not, x itself stands for c - its zero point.
  Rounding rounding;
};

// What becomes of s, the exact sum of (a - zero point)(b - zero point) plus the bias, which wraps.
// Exactly one of `sums`, `floats.data` and `codes` is set. All pointers are to row 0 and column 0
// of the product, and nothing is read or written past its last column.
struct ByteTarget {
  PerColumn<int32_t> bias;
  // x = float(s) * scale + offset, rounded twice. Sums take neither, and floats no offset.
  PerColumn<float> scales;
  PerColumn<float> offsets;

  int32_t* sums = nullptr;   // Takes s.
  gemm::Target floats;       // Takes x, through its Finish.
  uint8_t* codes = nullptr;  // Takes rounding(x), or its sum with the residual.
  int64_t row_stride = 0;    // Of `sums` or `codes`.
  Rounding rounding;
  ByteResidual residual;
};

}  // namespace oarlock::cpu
