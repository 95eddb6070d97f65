// The vector routines that slide windows over a plane. They keep no state.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/gemm/conv/plane_kernels.h"

namespace oarlock::cpu::gemm {

// Covers a window with runs of taps that lie in neighbouring pixels of a plane. Neighbouring
// windows can then share each load.
struct TapRuns {
  static constexpr int kLongest = 4;

  std::array<std::vector<int64_t>, kLongest> firsts;  // The runs' first taps, by length from 1 up.
  int64_t step = 1;                                   // From the number of a tap to the next.
};

// Lines of windows. Those of line i begin at plane + taps[i * tap_count + tap], one pixel apart.
struct PlaneWindows {
  const float* plane;
  const int64_t* taps;
  int64_t tap_count;
  int64_t lines;
  int64_t width;
  Panels weights;  // Their rows go by tap, then by channel within a group.
  Clamp clamp;
  int64_t channels;
  float* output;
  int64_t pixel_stride;
  int64_t line_stride;
  const TapRuns* runs;
};

using SlideWindows = void (*)(const PlaneWindows& windows);

// For groups of `group` channels, which divides kPanel / 2, lines of at least `width` windows, and
// a strip of exactly `channels`.
SlideWindows choose_slider(Isa isa, int64_t group, int64_t width, int64_t channels);

}  // namespace oarlock::cpu::gemm
