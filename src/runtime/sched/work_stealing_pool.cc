#include "runtime/sched/work_stealing_pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <system_error>
#include <thread>

#include "runtime/sched/clock.h"

namespace oarlock {
namespace {

// Long enough to bridge the gap between back-to-back runs, and nothing beside a wake-up's own cost.
constexpr int64_t kSpinNs = 30'000;

// First in, first out. It allocates only to grow.
class alignas(64) TaskQueue {
 public:
  void push(Task task) {
    const std::lock_guard lock(mutex_);
    if (size_ == ring_.size()) {
      std::rotate(ring_.begin(), ring_.begin() + static_cast<ptrdiff_t>(head_), ring_.end());
      head_ = 0;
      ring_.resize(2 * size_);
    }
    ring_[(head_ + size_++) % ring_.size()] = std::move(task);
  }

  Task pop() {
    const std::lock_guard lock(mutex_);
    if (size_ == 0) return {};
    --size_;
    return std::move(ring_[std::exchange(head_, (head_ + 1) % ring_.size())]);
  }

 private:
  std::mutex mutex_;
  std::vector<Task> ring_ = std::vector<Task>(16);
  size_t head_ = 0;
  size_t size_ = 0;
};

// New threads inherit the mask, and so leave the application's signals to its own threads.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

// The threads of one process and their queues. Each thread holds a reference, and so does the pool.
class WorkStealingPool::Crew final : public RefCounted {
 public:
  explicit Crew(int threads) : queues_(threads) {}

  const uint32_t generation = fork_generation();

  // Throws only if not even one thread can be had.
  void start() {
    const SignalsBlocked blocked;
    for (size_t index = 0; index < queues_.size(); ++index) {
      try {
        std::thread([self = Ref(this), index] { self->work(index); }).detach();
      } catch (const std::system_error&) {
        if (index == 0) throw;
        break;
      }
    }
  }

  void submit(Task task) {
    const size_t index =
        own_crew == this ? own_index : next_queue_.fetch_add(1, std::memory_order_relaxed);
    queues_[index % queues_.size()].push(std::move(task));
    if (++queued_ <= spinning_) return;
    // Taking the lock orders this after a worker's last look at the count.
    { const std::lock_guard lock(sleep_mutex_); }
    wake_.notify_one();
  }

  void dismiss() {
    const std::lock_guard lock(sleep_mutex_);
    dismissed_ = true;
    wake_.notify_all();
  }

 private:
  void work(size_t index) {
    pthread_setname_np(pthread_self(), "oarlock");
    own_crew = this;
    own_index = index;
    while (await_task()) {
      for (size_t offset = 0; offset < queues_.size(); ++offset) {
        if (Task task = queues_[(index + offset) % queues_.size()].pop()) {
          --queued_;
          task();
          break;
        }
      }
    }
  }

  // False when it is time to exit.
  bool await_task() {
    ++spinning_;
    Spinner spinner(kSpinNs);
    while (queued_ <= 0 && spinner.spin()) {
    }
    --spinning_;
    if (queued_ > 0) return true;
    std::unique_lock lock(sleep_mutex_);
    bool has_task = false;
    wake_.wait(lock, [&] {
      has_task = queued_ > 0;
      return has_task || dismissed_;
    });
    return has_task;
  }

  static inline thread_local const Crew* own_crew = nullptr;
  static inline thread_local size_t own_index = 0;

  std::vector<TaskQueue> queues_;
  std::atomic<size_t> next_queue_{0};
  std::atomic<int> queued_{0};
  std::atomic<int> spinning_{0};
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  bool dismissed_ = false;
};

WorkStealingPool::~WorkStealingPool() {
  Crew* crew = crew_.load();
  if (!crew || crew->generation != fork_generation()) return;
  crew->dismiss();
  crew->release();
}

// The crew of a parent process is never touched again: its locks may be held for ever.
WorkStealingPool::Crew& WorkStealingPool::crew() {
  const auto is_current = [](const Crew* crew) {
    return crew && crew->generation == fork_generation();
  };
  if (Crew* crew = crew_.load(); is_current(crew)) return *crew;
  const std::lock_guard lock(start_mutex_);
  if (!is_current(crew_.load())) {
    const Ref<Crew> fresh(new Crew(threads_));
    fresh->start();
    fresh->retain();
    crew_.store(fresh.get());
  }
  return *crew_.load();
}

void WorkStealingPool::submit(Task task) { crew().submit(std::move(task)); }

}  // namespace oarlock
