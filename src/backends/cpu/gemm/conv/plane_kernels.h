// The vector routines that fill a plane, and multiply scattered windows, for one instruction set.
//
// A plane holds one strip of channels for some pixels of an image, a strip's width apart. The
// routines keep no state.
#pragma once

#include <limits>

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/operands.h"

namespace oarlock::cpu::gemm {

// min(max(sum + bias, lower), upper), which keeps NaN.
struct Clamp {
  const float* bias = nullptr;  // Optional.
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();

  Clamp from(int64_t channel) const { return {bias ? bias + channel : nullptr, lower, upper}; }
};

// Pixel i, which is row i of `pixels`, gives `channels` channels at plane + places[i].
struct PlaneFill {
  Matrix pixels;
  int64_t count;
  const int64_t* places;
  float* plane;
  int64_t channels;
};

// Element k of window i is pixels[places[i] + offsets[k]]. Its result is row i of the output.
struct ScatteredWindows {
  const float* pixels;
  const int64_t* places;
  int64_t count;
  const int64_t* offsets;
  int64_t depth;
  Panels weights;
  Clamp clamp;
  int64_t channels;
  float* output;
  int64_t pixel_stride;
};

struct PlaneKernels {
  int64_t strip;  // A multiple of kPanel.

  // Copies the first channels of each pixel.
  void (*copy)(const PlaneFill& fill);
  // Multiplies each pixel, of `depth` channels, by the weights, and fetches those of the next
  // strip.
  void (*expand)(const PlaneFill& fill, int64_t depth, const Panels& weights, const Clamp& clamp);
  // Multiplies the windows by a strip of weights, and fetches the next strip.
  void (*multiply_windows)(const ScatteredWindows& windows);
};

PlaneKernels plane_kernels(Isa isa);

}  // namespace oarlock::cpu::gemm
