// Covers the output of a 2-D convolution with small tiles, each computed from one patch of the
// input.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/epilogue.h"

namespace oarlock::cpu::gemm {

// For a square kernel, with strides and dilations of 1. Patches are numbered by image, then row by
// row. After prepare(), the const members are thread-safe.
class Patches {
 public:
  static constexpr int64_t kMostPixels = 100;
  using Pixels = std::array<const float*, kMostPixels>;

  // Patches that lie side by side, and the output pixels that they give.
  struct Run {
    int64_t count;
    int64_t image, y, x;
    int64_t height, width;
  };

  Patches(int64_t kernel, int64_t tile_height, int64_t tile_width);

  void prepare(const KernelShapes& shapes);

  int64_t count() const { return count_; }
  // The run that begins with patch `begin`, and stops before `end` or at the right edge.
  Run run_at(int64_t begin, int64_t end) const;

  // Points at the pixels of a run's patch in row-major order, or at `zeros` for those outside.
  void find_pixels(const Run& run, int64_t patch, const float* input, const float* zeros,
                   Pixels& pixels) const;

  // Where a run's patch goes in the whole output.
  TileTarget target(const Run& run, int64_t patch, const Target& output) const {
    const int64_t x = patch * across_.tile;
    return {output.from((run.image * down_.output + run.y) * across_.output + run.x + x, 0),
            across_.output, run.height, std::min(across_.tile, run.width - x)};
  }

  // For the channels [column, column + columns) of a run that has been stored.
  void run_rest(const Epilogue& epilogue, const Run& run, int64_t column, int64_t columns,
                std::byte* scratch) const;

 private:
  struct Axis {
    int64_t tile, side;
    int64_t pad = 0, input = 0, output = 0, patches = 0;
  };

  Axis down_;
  Axis across_;
  int64_t channels_ = 0;
  int64_t count_ = 0;
  std::array<int64_t, kMostPixels> offsets_{};  // Of each pixel from the patch's first.
};

}  // namespace oarlock::cpu::gemm
