#include "backends/gpu/kernels/lines.h"

#include <algorithm>
#include <bit>

#include "base/math.h"

namespace oarlock::gpu {
namespace {

// A lane with fewer elements spends its time at barriers.
constexpr int64_t kLeastPerLane = 4;
// Neighbours that read this many neighbouring elements use whole memory transactions.
constexpr int64_t kAdjacentLanes = 32;
constexpr int64_t kAdjacentLines = 8;

}  // namespace

Lines::Lines(const Capabilities& capabilities, int64_t count, int64_t size, bool is_contiguous)
    : count(count), lanes_are_adjacent(is_contiguous) {
  const int64_t threads = group_threads(capabilities);
  const int64_t lines_together = is_contiguous ? 1 : std::min(count, kAdjacentLines);
  const auto wants_more = [&] {
    return (is_contiguous && lanes < kAdjacentLanes) ||
           count * lanes < groups_to_fill(capabilities) * threads;
  };
  while (2 * lanes * lines_together <= threads && 2 * lanes * kLeastPerLane <= size &&
         wants_more()) {
    lanes *= 2;
  }
  groups = ceil_div(count, threads / lanes);
}

Launcher& Lines::start(Launcher& launcher, int64_t parts) const {
  return launcher.start(groups * parts)
      .add({count, std::countr_zero(static_cast<uint64_t>(lanes)), lanes_are_adjacent});
}

}  // namespace oarlock::gpu
