// How a run can be stopped, and where its results go.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

namespace oarlock {

// Thread-safe. Any number of runs may share one.
class Cancellation {
 public:
  void request() { requested_.store(true, std::memory_order_relaxed); }
  bool is_requested() const { return requested_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> requested_{false};
};

struct RunOptions {
  std::optional<double> timeout_seconds;
  std::shared_ptr<const Cancellation> cancellation;
  // Called every 20 ms or so of a synchronous run, on the calling thread only. True cancels the
  // run.
  bool (*is_interrupted)() = nullptr;
  // By position: the results to leave where they were computed. The rest come to the host.
  std::vector<bool> resident;
};

}  // namespace oarlock
