// Winograd's F(4, 4) along a line, for the points 0, 1, -1, 2, -2, infinity and 1/2.
// The routines are for one instruction set, and keep no state.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

struct LineTransforms {
  static constexpr int kTile = 4;
  static constexpr int kPoints = 7;

  // Tile t begins at pixel t / dilation * dilation * kTile + t % dilation, and has every
  // dilation-th pixel from there. Each of its points has room for a whole number of panels.
  struct Tiles {
    int64_t count;  // A multiple of the dilation.
    int64_t dilation;
    int64_t channels;
    int64_t tile_stride;
    int64_t point_stride;
  };

  // The tiles begin at pixel `first` of a line of `length` pixels, outside which lie `zeros`.
  void (*input)(const Tiles& tiles, const float* line, int64_t first, int64_t length,
                const float* zeros, float* points);
  // Stores the first `count` pixels, as rows of c. Gives whether all sums were finite.
  bool (*output)(const Tiles& tiles, const float* points, const Target& c, int64_t count);
};

LineTransforms line_transforms(Isa isa);

}  // namespace oarlock::cpu::gemm
