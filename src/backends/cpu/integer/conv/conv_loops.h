// The inner loops of depthwise 8-bit convolutions and of lookups, for one instruction set. They
// keep no state. Strides count elements.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

// A plane holds some pixels of an image as floats, with this many of their channels.
constexpr int64_t kPlaneChannels = 16;
// The windows that are filtered at a time divide this.
constexpr int64_t kWindowUnit = 8;

// Some bytes from each of several pixels or taps.
struct ChannelRuns {
  const uint8_t* data = nullptr;
  int64_t stride = 0;
  int64_t count = 0;
  int64_t channels = 0;  // Up to kPlaneChannels.
  bool is_signed = false;
};

struct ConvLoops {
  // plane[i][c] = the code minus zero_points[c]. Channels that the runs lack get some finite value.
  void (*center)(const ChannelRuns& runs, const int32_t* zero_points, float* plane);

  // sums[i * kStripColumns + c] = the sum over t of plane[windows[i] + taps[t] + c] *
  // weights[t][c]. The number of windows is a multiple of kWindowUnit.
  void (*filter)(const float* plane, std::span<const int32_t> windows,
                 std::span<const int32_t> taps, const float* weights, int32_t* sums);

  // y[i] = table[x[i]]
  void (*look_up)(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y);
};

ConvLoops conv_loops(Isa isa);

}  // namespace oarlock::cpu
