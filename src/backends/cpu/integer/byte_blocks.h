// The inner loops of the 8-bit matrix product, one for each instruction set. Thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// Rows of a, times adjacent panels of b, packed as prim::kByteMatMul takes them.
struct ByteBlock {
  const uint8_t* a;  // Its rows are `depth` apart.
  const int8_t* b;
  int32_t* y;
  int64_t y_stride;
  int64_t depth;
  int64_t rows;
  int64_t columns;
};

struct ByteBlockLoop {
  std::string_view name;
  void (*multiply)(const ByteBlock&);
  // Multiply-adds in a nanosecond, roughly.
  double speed;
};

ByteBlockLoop byte_block_loop(Isa isa);

}  // namespace oarlock::cpu
