// A 3 x 3 convolution by Winograd's F(tile x tile, 3 x 3).
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

// For one instruction set and tile size. A patch has side = tile + 2 pixels each way, and its
// transform as many points, which lie `point_stride` apart in row-major order. Each point is a
// vector of channels, with room for a whole number of panels.
struct WinogradTransforms {
  // `pixels` points at the patch's pixels, in row-major order.
  void (*input)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  // Stores the first `height` lines of `width` pixels. Each pixel is a row of c, and a line begins
  // `line_rows` rows after the one above it.
  void (*output)(const float* points, int64_t point_stride, int64_t channels, const Target& c,
                 int64_t line_rows, int64_t height, int64_t width);
};

WinogradTransforms winograd_transforms(int64_t tile, Isa isa);

std::unique_ptr<Kernel> create_winograd(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu::gemm
