// What the vector loops read.
#pragma once

#include <cstdint>

namespace oarlock::cpu {

// A matrix that lies elsewhere. Strides count elements; they may be negative, and zero broadcasts.
struct TileOperand {
  const void* data;
  int64_t row_stride;
  int64_t column_stride;
};

}  // namespace oarlock::cpu
