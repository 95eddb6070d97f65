// The inner loops of depthwise 8-bit convolutions and of lookups, for one instruction set. They
// keep no state. Strides count elements.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/cpu.h"
#include "backends/cpu/window_axes.h"

namespace oarlock::cpu {

// The windows that are filtered at a time divide this.
constexpr int64_t kWindowUnit = 8;

// The weights of up to kStripColumns channels, and how the image's bytes are read.
struct DepthwiseFilter {
  int64_t height = 0;
  WindowAxis across{1, 1, 1};
  int64_t channels = 0;
  int64_t pixel_stride = 0;  // Also that of the weights' taps.
  bool is_signed = false;
  uint8_t zero_point = 0;     // The image's, as it would lie in memory.
  int32_t* stacks = nullptr;  // Room for [ceil(height / 2), across.taps, kStripColumns].
  int32_t* excess = nullptr;  // [kStripColumns], as a SumBlock takes it.
};

// Some neighbouring windows, and the columns that they span.
struct DepthwiseLine {
  // For each line of taps, the first of the columns that lies inside the image. Null for padding.
  std::span<const uint8_t* const> lines;
  int64_t columns = 0;
  Range inside{0, 0};
  int64_t windows = 0;
  // Room for [ceil(height / 2), width, kStripColumns], where whole units of windows span `width`.
  int32_t* stacks = nullptr;
  int64_t width = 0;
};

struct DepthwiseLoops {
  // Fills the filter's stacks and excess. There are kStripColumns zero points.
  void (*stack_weights)(const DepthwiseFilter& filter, const int8_t* weights,
                        const int32_t* zero_points);
  // Writes sums [windows, kStripColumns], and anything in the rows up to a whole unit of windows.
  void (*convolve)(const DepthwiseFilter& filter, const DepthwiseLine& line, int32_t* sums);
};

struct ConvLoops {
  DepthwiseLoops on_words;
  // Only where has_byte_dot(), and the weights' zero points are 0.
  DepthwiseLoops on_bytes;

  // y[i] = table[x[i]]
  void (*look_up)(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y);
};

ConvLoops conv_loops(Isa isa);

}  // namespace oarlock::cpu
