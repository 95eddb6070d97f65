// The transforms of Winograd's F(tile, 3) on integers, for one instruction set. They keep no state.
// A transformed tile has (tile + 2)^2 elements, each in a matrix of its own. Strides count
// elements.
#pragma once

#include <cstdint>

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

template <class T>
struct Matrices {
  T* data;
  int64_t stride;  // From one to the next.
};

// A stretch of the input channels, in one panel of packed weights.
struct PanelSlice {
  const int8_t* data = nullptr;  // In the first tap.
  int64_t tap_stride = 0;
  int64_t depth = 0;                     // A multiple of 4.
  const int16_t* zero_points = nullptr;  // Each column's, twice.
};

struct WinogradLoops {
  int64_t tile = 0;
  // The results are exact if they have at most this many bits beside their sign.
  int result_bits = 0;

  // Writes one row of each matrix, from the (tile + 2)^2 pixels of a tile and its rim. They have at
  // least 16 channels, which are uint8 codes once xored with `flip`, as `zero_point` is already.
  void (*input)(const uint8_t* const* pixels, int64_t channels, uint8_t flip, uint8_t zero_point,
                Matrices<int16_t> rows) = nullptr;
  // Writes one panel for each matrix, as a WordProduct takes it.
  void (*weights)(const PanelSlice& slice, Matrices<int16_t> panels) = nullptr;
  // From products [tiles, 16] to the first 16 columns of sums [tile, tiles, tile, kStripColumns].
  void (*output)(Matrices<const int32_t> products, int64_t tiles, int32_t* sums,
                 bool accumulate) = nullptr;
};

// For tiles of 2 or 4. Not for the baseline.
WinogradLoops winograd_loops(Isa isa, int64_t tile);

}  // namespace oarlock::cpu
