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

}  // namespace oarlock::cpu::gemm
