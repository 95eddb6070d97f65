// The inner loops of the 8-bit product, for one instruction set. They keep no state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// The most columns that are multiplied, and then finished, at a time.
constexpr int64_t kStripColumns = 64;
// With no more rows than this, each weight is used as it arrives, and needs no cache.
constexpr int64_t kFewByteRows = 4;

// Some bytes of each row of a strip. The addresses need not be valid.
struct StripBytes {
  uintptr_t address = 0;
  int64_t row_bytes = 0;
  int64_t count = 0;
};

// A stretch of the depth of some packed rows, times a strip of panels.
struct ByteSlice {
  // Each is filled up with the zero point to whole groups.
  const std::byte* left = nullptr;
  int64_t row_bytes = 0;
  int64_t rows = 0;
  int64_t groups = 0;  // Of four along the depth.
  const int8_t* right = nullptr;
  int64_t panel_stride = 0;
  int64_t panels = 0;
  const int8_t* next_right = nullptr;  // That of the slice after this one. It need not exist.
  int32_t* sums = nullptr;             // [rows, kStripColumns]
  bool accumulate = false;
  std::byte* scratch = nullptr;
  // Worth fetching meanwhile: where the results go, and what is added to them.
  StripBytes results = {};
  StripBytes addends = {};
};

struct ByteTiles {
  std::string_view method;
  int64_t rows = 0;     // The most that stay in registers.
  int64_t columns = 0;  // Blocks are best a multiple of this wide.
  int64_t element_bytes = 0;
  // The uint8 code that packed rows hold as 0. Negative if that is their own zero point. Otherwise
  // the sums are off by those of the row of the zero point.
  int32_t neutral_code = 0;

  // Null if none is needed. Enough for any smaller slice too.
  size_t (*scratch_bytes)(int64_t rows, int64_t groups) = nullptr;
  void (*multiply)(const ByteSlice& slice) = nullptr;
};

// With an instruction that multiplies and adds bytes: only where has_byte_dot(), or for the
// baseline.
ByteTiles dot_tiles(Isa isa);
// On operands that are widened to 16 bits. Not for the baseline.
ByteTiles widened_tiles(Isa isa);

// sums [rows, 16] = left [rows, depth] times a panel [depth / 2, 16, 2], which holds element [k][n]
// at [k / 2][n][k % 2]. The depth is a multiple of 4. Sums wrap.
struct WordProduct {
  const int16_t* left = nullptr;
  int64_t left_stride = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  const int16_t* panel = nullptr;
  int32_t* sums = nullptr;
  int64_t sums_stride = 0;
  bool accumulate = false;
};

using WordLoop = void (*)(const WordProduct& product);

// Null for the baseline.
WordLoop word_loop(Isa isa);

}  // namespace oarlock::cpu
