// The threads that runs borrow, and how an application supplies its own.
//
// A pool only ever receives offers to help with a run. The calling thread does whatever no helper
// turns up for, so a pool may run its tasks late, in any order, on the submitting thread, or not at
// all. A task never waits for one that has not started. Everything here is thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/ref.h"

namespace oarlock {

class Runnable : public RefCounted {
 public:
  virtual void run() noexcept = 0;
  // Called instead of run() if the task is destroyed first.
  virtual void abandon() noexcept = 0;
};

// Call it once, or destroy it. It stays valid after its session has gone. Moving it never
// allocates.
class Task {
 public:
  Task() = default;
  explicit Task(Runnable* work) : work_(work) {}
  Task(Task&&) noexcept = default;
  Task& operator=(Task&& other) noexcept {
    Task replaced(std::move(other));
    std::swap(work_, replaced.work_);
    return *this;
  }
  ~Task() {
    if (work_) work_->abandon();
  }

  explicit operator bool() const { return static_cast<bool>(work_); }
  void operator()() noexcept {
    if (const Ref<Runnable> work = std::move(work_)) work->run();
  }

 private:
  Ref<Runnable> work_;
};

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  // How many threads should be at work at once, callers included. Runs ask for no help beyond that.
  virtual int concurrency() const = 0;

  // May throw, if it has been shut down, say. A synchronous run then goes on without the help; an
  // asynchronous one, which has no thread yet, fails. The pool's last owner may be one of its
  // tasks.
  virtual void submit(Task task) = 0;

 private:
  friend class Team;

  // How many threads are working on the runs that use this pool.
  struct Load {
    std::atomic<int> threads{0};
    std::atomic<uint32_t> fork_generation{0};
  };
  const std::shared_ptr<Load> load_ = std::make_shared<Load>();
};

// `threads` is what the session was asked for, or 0.
using PoolFactory = std::function<std::shared_ptr<ThreadPool>(int threads)>;

// Replaces any factory of that name for that type of device ("cpu"). "default" is the work-stealing
// pool that the whole process shares, and "inline" runs everything on the calling thread.
void register_pool(const std::string& name, const std::string& device_type, PoolFactory factory);

// An unknown name is an input error that lists the known ones.
std::shared_ptr<ThreadPool> create_pool(const std::string& name, const std::string& device_type,
                                        int threads);

}  // namespace oarlock
