// Vector loops that combine many elements into one. Thread-safe.
#pragma once

#include <span>

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

enum class Combine : uint8_t { kSum, kMin, kMax, kProduct };

// Windows side by side, each of which gives one pixel of adjacent channels. Strides and offsets
// count elements. Channel c of window w combines, for every line and tap t, the element at
// line + w * window_stride + t * tap_stride + c.
struct WindowRun {
  std::span<const int64_t> lines;
  int64_t taps;
  int64_t tap_stride;
  int64_t windows;
  int64_t window_stride;
  int64_t channels;
};

// The minimum and maximum are NaN if an element is. Sums are divided by `divisor`. They are plain
// running sums: the caller keeps them short.
struct ReduceLoops {
  // One result for each of `rows` adjacent rows.
  void (*rows)(const void* x, int64_t rows, int64_t length, double divisor, void* y);
  void (*windows)(const void* x, const WindowRun& run, double divisor, void* y);
};

// For any `combine` but kProduct.
ReduceLoops float_reduce_loops(Combine combine, Isa isa);

// For the maximum of int8 or uint8, which quantised networks pool. It has no `rows`.
ReduceLoops byte_max_loops(bool is_signed, Isa isa);

// Adds adjacent rows of x to rows of y that lie `y_stride` apart.
using AccumulateLoop = void (*)(const float* x, int64_t rows, int64_t length, float* y,
                                int64_t y_stride);
AccumulateLoop accumulate_loop(Isa isa);

}  // namespace oarlock::cpu
