// Vector loops that move elements without looking at them. Thread-safe.
#pragma once

#include <cstddef>

#include "backends/cpu/cpu.h"
#include "backends/cpu/simd/tile_operand.h"

namespace oarlock::cpu {

// Copies a matrix with any strides into rows of adjacent elements, which do not overlap it: a run
// copy, a fill or a transposition, as the strides call for.
using CopyLoop = void (*)(int64_t rows, int64_t columns, const TileOperand& source, void* target,
                          int64_t target_row_stride);

// For elements of 1, 2, 4 or 8 bytes.
CopyLoop copy_loop(size_t element_bytes, Isa isa);

}  // namespace oarlock::cpu
