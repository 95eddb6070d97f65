// Lets Oarlock's runs borrow the threads of a oneTBB arena, and so start none of their own.
#pragma once

#include <oneapi/tbb/task_arena.h>

#include "runtime/sched/thread_pool.h"

class TbbPool final : public oarlock::ThreadPool {
 public:
  // 0: as many threads as oneTBB chooses.
  explicit TbbPool(int threads) : arena_(threads > 0 ? threads : tbb::task_arena::automatic) {
    arena_.initialize();
  }

  int concurrency() const override { return arena_.max_concurrency(); }

  void submit(oarlock::Task task) override { arena_.enqueue(Offer{std::move(task)}); }

 private:
  // oneTBB calls its functors as const, and calling a task uses it up.
  struct Offer {
    mutable oarlock::Task task;
    void operator()() const { task(); }
  };

  tbb::task_arena arena_;
};
