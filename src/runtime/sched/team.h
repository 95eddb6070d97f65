// The threads that work on one run.
//
// Work is queued here, not in the pool: the pool is only asked for helpers, which take a free place
// in the team and do whatever is ready, chains and kernels' tiles alike. So the pool cannot reorder
// or lose work, a run never has more threads than it was allowed, and a helper that is present
// picks up the next kernel's tiles without going through the pool. A helper that finds nothing to
// do for a moment leaves. Thread-safe, except as noted.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>

#include "runtime/sched/run_control.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/sched/wake_policy.h"
#include "runtime/sched/worker.h"

namespace oarlock {

// Something that is ready to run. It never blocks: to wait, it arranges to be posted again.
class Work {
 public:
  virtual ~Work() = default;
  virtual void run(Worker& worker) noexcept = 0;

 private:
  friend class WorkList;
  Work* previous_ = nullptr;
  Work* next_ = nullptr;
};

// A double-ended queue that is threaded through its items. Not thread-safe.
class WorkList {
 public:
  void push_back(Work& work);
  // Null if it is empty.
  Work* pop_front() { return remove(first_); }
  Work* pop_back() { return remove(last_); }

 private:
  Work* remove(Work* work);

  Work* first_ = nullptr;
  Work* last_ = nullptr;
};

class Team final : public Runnable {
 public:
  // A team with a caller serves any number of run_to_end() in turn; one without serves one start().
  // The pool must live as long as a run lasts.
  Team(const std::shared_ptr<ThreadPool>& pool, int size, bool has_caller);

  int size() const { return static_cast<int>(workers_.size()); }
  RunControl& control() { return control_; }
  bool is_caller(const Worker& worker) const { return has_caller_ && worker.index() == 0; }

  // Runs `first`, and then works along until some work calls finish().
  void run_to_end(Work& first);
  // Leaves the run to the pool. If that will not have it, the run is stopped and wound up here.
  void start(Work& first);
  void finish(const Worker& worker);

  // `from` is the worker that posts, if any. Once it is posted, the work may run, and the whole run
  // end, before this returns. Each place has a list, and takes from the back of the others' when
  // its own is empty. A batch is dealt out in order, so that from run to run the same work finds
  // its data in the same core.
  void post(std::span<Work* const> ready, const Worker& from);
  void post(Work& ready, const Worker* from = nullptr);
  // Asks the pool for up to `count` more helpers, as far as there are places.
  void recruit(int count, const Worker* from);
  // Between pieces of work: asks after all, if a run that started alone has turned out long.
  void reconsider(const Worker& worker) {
    if (is_caller(worker) && wake_policy_.is_holding_back()) recruit(size() - 1, &worker);
  }

  Tracer* tracer = nullptr;  // Set between runs.

 private:
  void run() noexcept override;
  void abandon() noexcept override;
  Worker* take_place();
  // How many more threads the pool has room for; negative if there are too many.
  int room() const { return pool_concurrency_ - load_->threads.load(std::memory_order_relaxed); }
  bool should_give_way(const Worker& worker) const;
  void work_until_idle(Worker& worker);
  bool do_something(Worker& worker);
  Work* take_work(const Worker& worker);
  void doze();

  const std::weak_ptr<ThreadPool> pool_;
  const std::shared_ptr<ThreadPool::Load> load_;
  const int pool_concurrency_;
  const bool has_caller_;
  std::deque<Worker> workers_;
  RunControl control_;
  alignas(64) WakePolicy wake_policy_;  // The caller's.

  // What idle workers watch.
  alignas(64) std::atomic<bool> running_{false};
  std::atomic<bool> has_ready_{false};
  // Places that are taken or promised to a helper that has been asked for, the caller's included.
  alignas(64) std::atomic<int> engaged_{0};
  std::atomic<bool> caller_dozing_{false};

  alignas(64) std::mutex mutex_;
  std::condition_variable wake_caller_;
  std::vector<WorkList> ready_;  // For each place.
  int ready_count_ = 0;
  std::vector<Worker*> free_places_;
};

}  // namespace oarlock
