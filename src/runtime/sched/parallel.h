// How a kernel spreads its work over the threads of a run.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace oarlock {

class Parallel {
 public:
  // `worker` is below the `threads` that the kernel was prepared for, and no two calls that overlap
  // in time share one: index scratch memory by it.
  using Body = FunctionRef<void(int64_t tile, int worker)>;

  virtual ~Parallel() = default;

  // Calls `body` once for each tile in [0, tiles) and returns when all are done, rethrowing the
  // first exception. It throws too if the run has been stopped, which it checks between tiles.
  //
  // The tiles are dealt to the workers as contiguous, ascending ranges, so that consecutive kernels
  // that number their tiles alike find their data in the same core's cache. A worker that runs out
  // takes over from the others, so nothing depends on a thread's arriving. A tile costs about 20
  // ns, and a call that involves other threads about a microsecond. It must not be nested.
  virtual void for_each(int64_t tiles, Body body) = 0;

  // Throws if the run has been stopped. For a kernel that works long between calls of for_each().
  virtual void check_stop() = 0;
};

// Everything on the calling thread, never stopped.
class SerialParallel final : public Parallel {
 public:
  void for_each(int64_t tiles, Body body) override {
    for (int64_t tile = 0; tile < tiles; ++tile) body(tile, 0);
  }
  void check_stop() override {}
};

}  // namespace oarlock
