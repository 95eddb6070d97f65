// The default pool. Thread-safe.
#pragma once

#include <atomic>

#include "runtime/sched/fork.h"
#include "runtime/sched/thread_pool.h"

namespace oarlock {

// Each worker has a queue of its own, and takes from the others' when that is empty. The threads
// start with the first task, and again in a forked child. An idle one spins for some microseconds
// and then sleeps.
class WorkStealingPool final : public ThreadPool {
 public:
  explicit WorkStealingPool(int threads) : threads_(threads) {}
  // Does not wait: the workers finish what is queued, and then exit.
  ~WorkStealingPool() override;

  int concurrency() const override { return threads_; }
  void submit(Task task) override;

 private:
  class Crew;

  Crew& crew();

  const int threads_;
  ForkSafeMutex start_mutex_;
  std::atomic<Crew*> crew_{nullptr};
};

}  // namespace oarlock
