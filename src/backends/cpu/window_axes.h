// Where windows and their taps fall along one spatial axis.
#pragma once

#include <algorithm>
#include <vector>

#include "base/math.h"
#include "program/attributes.h"

namespace oarlock::cpu {

struct Range {
  int64_t begin;
  int64_t end;  // Not below `begin`.

  int64_t size() const { return end - begin; }
};

// One of the parts of [0, size), which differ by at most one.
inline Range part_of(int64_t size, int64_t parts, int64_t index) {
  const auto start = [&](int64_t at) { return size / parts * at + size % parts * at / parts; };
  return {start(index), start(index + 1)};
}

// The i in [0, count) for which start + i * step lies in [low, high). `step` is positive.
inline Range steps_within(int64_t start, int64_t step, int64_t count, int64_t low, int64_t high) {
  const auto first_reaching = [&](int64_t bound) {
    if (bound <= start) return int64_t{0};
    return std::min(count, step == 1 ? bound - start : (bound - start - 1) / step + 1);
  };
  return {first_reaching(low), first_reaching(std::max(low, high))};
}

struct WindowAxis {
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad = 0;  // Before the axis.

  int64_t position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - pad;
  }
  // The window's taps whose positions lie in [low, high).
  Range taps_within(int64_t window, int64_t low, int64_t high) const {
    return steps_within(position(window, 0), dilation, taps, low, high);
  }
  // Of the first `count` windows, those that reach from before `high` to `low` or beyond.
  Range windows_touching(int64_t count, int64_t low, int64_t high) const {
    return steps_within(-pad, stride, count, low - (taps - 1) * dilation, high);
  }
};

// Without their pads, which are known only with the shapes.
inline std::vector<WindowAxis> window_axes(const Attributes& attributes) {
  std::vector<WindowAxis> axes;
  for (const int64_t taps : attributes.ints("kernel")) {
    axes.push_back(
        {taps, attributes.ints("strides")[axes.size()], attributes.ints("dilations")[axes.size()]});
  }
  return axes;
}

}  // namespace oarlock::cpu
