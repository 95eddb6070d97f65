// Keeps a long loop stoppable when its steps are too short to look at the clock after each.
#pragma once

#include "runtime/sched/parallel.h"

namespace oarlock::reference {

// For one thread, during one call of a kernel.
class StopMeter {
 public:
  explicit StopMeter(Parallel& parallel) : parallel_(parallel) {}

  // Throws if the run has been stopped. A step is about one element or one comparison.
  void advance(int64_t steps = 1) {
    steps_ += steps;
    if (steps_ < kStepsBetweenChecks) return;
    steps_ = 0;
    parallel_.check_stop();
  }

 private:
  static constexpr int64_t kStepsBetweenChecks = 4096;

  Parallel& parallel_;
  int64_t steps_ = 0;
};

}  // namespace oarlock::reference
