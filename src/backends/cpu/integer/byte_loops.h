// The loops between integers and floats, for one instruction set. They keep no state.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/integer/byte_operands.h"

namespace oarlock::cpu {

// A block of a product's sums in scratch memory, which may be overwritten. Each row has room for a
// multiple of 64 of them.
struct SumBlock {
  int32_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row = 0;  // Of data[0] in the whole product.
  int64_t column = 0;
  // Optional: what every row has too much of, for each of the block's columns.
  const int32_t* excess = nullptr;
};

struct FloatRange {
  float least = 0;  // NaN if any value is.
  float greatest = 0;
};

struct ByteLoops {
  // Adds the bias, and does the rest that the target asks for.
  void (*finish)(const SumBlock& sums, const ByteTarget& target);

  // sums[r][c] -= row_sums[r] * zero_points[column + c].
  void (*subtract_zero_points)(const SumBlock& sums, const int32_t* row_sums,
                               PerColumn<int32_t> zero_points);

  // Widens `range` to hold the values too.
  void (*widen_range)(const float* x, int64_t count, FloatRange& range);

  // The uint8 codes of x. NaN gives 0.
  void (*quantize)(const float* x, int64_t count, float scale, uint8_t zero_point, uint8_t* codes);
};

ByteLoops byte_loops(Isa isa);

}  // namespace oarlock::cpu
