// Whether a run should stop, and why. Shared by the threads of the run.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "runtime/sched/run_options.h"

namespace oarlock {

class RunControl {
 public:
  // Before the run, on one thread. `options` and `closing` must outlast it; `closing` may be null.
  void begin(const RunOptions& options, const Cancellation* closing);
  // After the run, on one thread: the first error.
  std::optional<Error> take_error();

  // Only the first call counts.
  void stop(const Error& error);
  bool is_stopped() const { return stopped_.load(std::memory_order_relaxed); }
  // Looks at the cancellations and the clock too. Only the thread that called the run may pass
  // true.
  bool should_stop(bool on_calling_thread);

 private:
  const RunOptions* options_ = nullptr;
  const Cancellation* closing_ = nullptr;
  int64_t deadline_ns_ = 0;
  int64_t next_poll_ns_ = 0;
  std::atomic<bool> stopped_{false};
  std::mutex mutex_;
  std::optional<Error> error_;
};

}  // namespace oarlock
