#include <algorithm>

#include "api/c/boundary.h"
#include "runtime/sched/thread_pool.h"

using namespace oarlock;
using namespace oarlock::c;

struct oarlock_task {
  Task task;
};

namespace {

class CallbackPool final : public ThreadPool {
 public:
  explicit CallbackPool(const oarlock_pool_callbacks& callbacks) : callbacks_(callbacks) {}
  CallbackPool(const CallbackPool&) = delete;
  CallbackPool& operator=(const CallbackPool&) = delete;
  ~CallbackPool() override {
    if (callbacks_.release) callbacks_.release(callbacks_.user_data);
  }

  int concurrency() const override {
    return std::max(callbacks_.concurrency(callbacks_.user_data), 1);
  }

  void submit(Task task) override {
    callbacks_.submit(callbacks_.user_data, new oarlock_task{std::move(task)});
  }

 private:
  const oarlock_pool_callbacks callbacks_;
};

}  // namespace

void oarlock_task_run(oarlock_task* task) {
  if (task) task->task();
  delete task;
}

void oarlock_task_drop(oarlock_task* task) { delete task; }

oarlock_status oarlock_pool_create(const oarlock_pool_callbacks* callbacks, oarlock_pool** pool) {
  return give(pool, [&] {
    const oarlock_pool_callbacks table =
        read_versioned(&required(callbacks, "the callbacks"),
                       OARLOCK_END_OF(oarlock_pool_callbacks, release), "oarlock_pool_callbacks");
    if (!table.concurrency || !table.submit) fail_null("a pool's concurrency and submit");
    // Nothing may fail once the pool owns the user's data.
    auto handle = std::make_unique<oarlock_pool>();
    handle->pool = std::make_shared<CallbackPool>(table);
    return handle.release();
  });
}

void oarlock_pool_release(oarlock_pool* pool) { delete pool; }
