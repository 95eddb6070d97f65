// Pools that behave as badly as the interface allows.
#pragma once

#include <condition_variable>
#include <mutex>
#include <random>
#include <stdexcept>
#include <thread>

#include "runtime/sched/thread_pool.h"

namespace oarlock::testing {

// Its threads take the queued tasks in random order, after random delays.
class ShufflingPool final : public ThreadPool {
 public:
  ShufflingPool(int workers, int concurrency) : concurrency_(concurrency) {
    for (int i = 0; i < workers; ++i) std::thread([state = state_, i] { state->work(i); }).detach();
  }
  ~ShufflingPool() override {
    const std::lock_guard lock(state_->mutex);
    state_->is_closed = true;
    state_->wake.notify_all();
  }

  int concurrency() const override { return concurrency_; }
  void submit(Task task) override {
    const std::lock_guard lock(state_->mutex);
    state_->tasks.push_back(std::move(task));
    state_->wake.notify_one();
  }

 private:
  struct State {
    void work(int seed) {
      std::mt19937 random(seed);
      std::unique_lock lock(mutex);
      while (true) {
        wake.wait(lock, [&] { return is_closed || !tasks.empty(); });
        if (tasks.empty()) return;
        std::swap(tasks[random() % tasks.size()], tasks.back());
        Task task = std::move(tasks.back());
        tasks.pop_back();
        lock.unlock();
        if (random() % 4 == 0)
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
        task();
        lock.lock();
      }
    }

    std::mutex mutex;
    std::condition_variable wake;
    std::vector<Task> tasks;
    bool is_closed = false;
  };

  const int concurrency_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Runs nothing until it is told to.
class HoardingPool final : public ThreadPool {
 public:
  int concurrency() const override { return 4; }
  void submit(Task task) override {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  std::vector<Task> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(tasks_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Task> tasks_;
};

class SubmitterPool final : public ThreadPool {
 public:
  enum class Reply { kRunsIt, kDropsIt, kThrows };

  explicit SubmitterPool(Reply reply) : reply_(reply) {}

  int concurrency() const override { return 4; }
  void submit(Task task) override {
    if (reply_ == Reply::kThrows) throw std::runtime_error("shut down");
    if (reply_ == Reply::kRunsIt) task();
  }

 private:
  const Reply reply_;
};

inline std::vector<std::shared_ptr<ThreadPool>> awkward_pools() {
  return {create_pool("default", "cpu", 0),
          create_pool("inline", "cpu", 0),
          std::make_shared<ShufflingPool>(3, 4),
          std::make_shared<ShufflingPool>(1, 8),
          std::make_shared<HoardingPool>(),
          std::make_shared<SubmitterPool>(SubmitterPool::Reply::kRunsIt),
          std::make_shared<SubmitterPool>(SubmitterPool::Reply::kDropsIt),
          std::make_shared<SubmitterPool>(SubmitterPool::Reply::kThrows)};
}

// A task that calls a function.
inline Task make_task(std::function<void()> function) {
  struct Call final : Runnable {
    void run() noexcept override { function(); }
    void abandon() noexcept override {}
    std::function<void()> function;
  };
  auto* call = new Call;
  call->function = std::move(function);
  return Task(call);
}

}  // namespace oarlock::testing
