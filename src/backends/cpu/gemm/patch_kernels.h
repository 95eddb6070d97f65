// The vector routines that work on one patch of an image, for one instruction set. `pixels` points
// at the patch's pixels, in row-major order.
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

// A patch of Winograd's F(tile x tile, 3 x 3) has tile + 2 pixels each way, and its transform as
// many points, which lie `point_stride` apart in row-major order. Each point is a vector of
// channels, with room for a whole number of panels.
struct WinogradTransforms {
  void (*input)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  void (*output)(const float* points, int64_t point_stride, int64_t channels,
                 const TileTarget& tile);
};

WinogradTransforms winograd_transforms(int64_t tile, Isa isa);

// A depthwise convolution with a square kernel, for at least kPanel channels.
struct DepthwisePatch {
  int64_t tile_height = 0;
  int64_t tile_width = 0;
  void (*convolve)(const float* const* pixels, const float* weights, int64_t channels,
                   const TileTarget& tile) = nullptr;
};

// `convolve` is null for a size of kernel that has no routine.
DepthwisePatch depthwise_patch(int64_t kernel, Isa isa);

}  // namespace oarlock::cpu::gemm
