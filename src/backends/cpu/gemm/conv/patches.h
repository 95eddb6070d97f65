// Covers the output of a 2-D convolution with small square tiles, each computed from one patch of
// the input. The pixels of both lie one dilation apart.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/epilogue.h"

namespace oarlock::cpu::gemm {

// For a 3 x 3 kernel with strides of 1. Patches are numbered by image, then row by row. After
// prepare(), the const members are thread-safe.
class Patches {
 public:
  using Pixels = std::array<const float*, 36>;

  // A patch, by its first output pixel.
  struct Place {
    int64_t image, y, x;
    int64_t y_phase, x_phase;
  };

  explicit Patches(const Attributes& attributes);

  // `tile` is 2 or 4.
  void prepare(const KernelShapes& shapes, int64_t tile);

  int64_t count() const { return count_; }
  Place place_of(int64_t patch) const;
  void advance(Place& place) const {
    if (across_.advance(place.x, place.x_phase) && down_.advance(place.y, place.y_phase))
      ++place.image;
  }

  // Points at the patch's pixels in row-major order, or at `zeros` for those outside.
  void find_pixels(const Place& place, const float* input, const float* zeros,
                   Pixels& pixels) const;

  // Where the patch goes in the whole output.
  TileTarget target(const Place& place, const Target& output) const {
    return {output.from((place.image * down_.output + place.y) * across_.output + place.x, 0),
            down_.dilation * across_.output, down_.outputs_from(place.y),
            across_.outputs_from(place.x), across_.dilation};
  }

  // For the channels [column, column + columns) of `count` patches that have been stored.
  void run_rest(const Epilogue& epilogue, Place place, int64_t count, int64_t column,
                int64_t columns, std::byte* scratch) const;

 private:
  // Each span of tile * dilation outputs has one patch for each phase.
  struct Axis {
    int64_t dilation;
    int64_t tile = 0, pad = 0, input = 0, output = 0, patches = 0;

    int64_t outputs_from(int64_t start) const {
      return start + (tile - 1) * dilation < output ? tile : (output - 1 - start) / dilation + 1;
    }
    // Gives whether it has wrapped around.
    bool advance(int64_t& start, int64_t& phase) const {
      ++start;
      if (++phase == dilation) {
        phase = 0;
        start += (tile - 1) * dilation;
      }
      if (start < output) return false;
      start = phase = 0;
      return true;
    }
  };

  Axis down_;
  Axis across_;
  int64_t channels_ = 0;
  int64_t count_ = 0;
};

}  // namespace oarlock::cpu::gemm
