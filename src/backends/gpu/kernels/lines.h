// How threads share the lines of a tensor: the host's side of code/lines.cl.
#pragma once

#include "backends/gpu/kernels/launcher.h"

namespace oarlock::gpu {

struct Lines {
  // `count` lines of `size` elements. If a line's elements lie side by side, so do its lanes.
  // Otherwise neighbouring threads take neighbouring lines, and only share them to fill the device.
  Lines(const Capabilities& capabilities, int64_t count, int64_t size, bool is_contiguous);

  // Starts the arguments of a launch in which each line is taken `parts` times.
  Launcher& start(Launcher& launcher, int64_t parts = 1) const;

  int64_t count;
  bool lanes_are_adjacent;
  int64_t lanes = 1;  // A power of two.
  int64_t groups = 0;
};

}  // namespace oarlock::gpu
