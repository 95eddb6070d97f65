// The vector routines that work on one patch of an image, for one instruction set. `pixels` points
// at the patch's pixels, in row-major order.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

// The products of every point of some patches, for a slice of the channels and a strip of outputs,
// with weights that are transformed on the way.
struct PointProducts {
  Matrix inputs;  // Of the first point, with a row for each patch.
  int64_t input_stride;
  int64_t patches;
  int64_t depth;
  Panels weights;  // Of the first tap, not transformed.
  int64_t tap_stride;
  int64_t columns;
  const float* next_weights;  // To fetch meanwhile.
  float* point_weights;       // Scratch: 2 * depth * (tile + 2) strips.
  float* products;            // Of the first point, with a whole strip for each patch.
  int64_t product_stride;
  bool accumulate;
};

// A patch of Winograd's F(tile x tile, 3 x 3) has tile + 2 pixels each way, and its transform as
// many points, which lie `point_stride` apart in row-major order. Each point is a vector of
// channels, with room for a whole number of panels.
struct WinogradKernels {
  int64_t strip;  // A multiple of kPanel.

  // For `count` channels from `first` on.
  void (*input)(const float* const* pixels, int64_t first, int64_t count, float* points,
                int64_t point_stride);
  void (*multiply)(const PointProducts& products);
  // Gives whether all sums were finite.
  bool (*output)(const float* points, int64_t point_stride, int64_t channels,
                 const TileTarget& tile);
};

WinogradKernels winograd_kernels(int64_t tile, Isa isa);

// Winograd's F(4, 4) along a line, for the points 0, 1, -1, 2, -2, infinity and 1/2.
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
