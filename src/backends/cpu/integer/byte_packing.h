// Copies the left side of an 8-bit product into the form that its tiles read, for one instruction
// set. The loops keep no state.
#pragma once

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// One run of bytes for each of some rows. That of row r starts at table[r] + offset, or without a
// table at data + r * row_stride. A null entry or null data stands for a run of the zero point.
struct ByteRuns {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  const uint8_t* const* table = nullptr;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t length = 0;
  uint8_t flip = 0;        // Xored with a byte, it gives a uint8 code.
  uint8_t zero_point = 0;  // As such a code.

  const uint8_t* run(int64_t row) const {
    if (table) return table[row] ? table[row] + offset : nullptr;
    return data ? data + row * row_stride : nullptr;
  }
};

// None reads or writes past the end of a run.
struct BytePacking {
  // Writes each code minus `neutral`: as a byte, which wraps, or as an int16.
  using Pack = void (*)(const ByteRuns& runs, uint8_t neutral, std::byte* to, int64_t row_bytes);

  Pack to_bytes;
  Pack to_words;
  // Adds each run's codes, less the zero point, to its sum, which wraps.
  void (*add_up)(const ByteRuns& runs, int32_t* sums);
};

BytePacking byte_packing(Isa isa);

}  // namespace oarlock::cpu
