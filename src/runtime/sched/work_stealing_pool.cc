#include "runtime/sched/work_stealing_pool.h"

#include <pthread.h>
#include <sched.h>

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
constexpr int64_t kLongSleepNs = 1'000'000;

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

// A worker that is asleep. Guarded by its crew's lock.
class Sleeper {
 public:
  void sleep(std::unique_lock<std::mutex>& lock) {
    wake_.wait(lock, [&] { return is_woken_; });
    lock.unlock();
    if (is_steered_) pthread_setaffinity_np(thread_, sizeof(allowed_), &allowed_);
  }

  // Linux often wakes a thread on its waker's CPU, most of all in a virtual machine, where an idle
  // CPU looks unavailable. A helper is of no use there, and if it sleeps often it is never moved.
  // So that CPU is ruled out until it is awake.
  void wake() {
    const int here = sched_getcpu();
    if (here >= 0 && here < CPU_SETSIZE &&
        pthread_getaffinity_np(thread_, sizeof(allowed_), &allowed_) == 0) {
      cpu_set_t elsewhere = allowed_;
      CPU_CLR(here, &elsewhere);
      is_steered_ = CPU_COUNT(&elsewhere) > 0 &&
                    pthread_setaffinity_np(thread_, sizeof(elsewhere), &elsewhere) == 0;
    }
    is_woken_ = true;
    wake_.notify_one();
  }

 private:
  const pthread_t thread_ = pthread_self();
  std::condition_variable wake_;
  cpu_set_t allowed_{};
  bool is_woken_ = false;
  bool is_steered_ = false;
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
  explicit Crew(int threads) : queues_(threads) { sleepers_.reserve(threads); }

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
    // The one that fell asleep last has the warmest caches.
    const std::lock_guard lock(sleep_mutex_);
    if (sleepers_.empty()) return;
    sleepers_.back()->wake();
    sleepers_.pop_back();
  }

  void dismiss() {
    const std::lock_guard lock(sleep_mutex_);
    dismissed_ = true;
    for (Sleeper* sleeper : sleepers_) sleeper->wake();
    sleepers_.clear();
  }

 private:
  void work(size_t index) {
    pthread_setname_np(pthread_self(), "oarlock");
    own_crew = this;
    own_index = index;
    for (bool is_busy = true; await_task(is_busy);) {
      for (size_t offset = 0; offset < queues_.size(); ++offset) {
        if (Task task = queues_[(index + offset) % queues_.size()].pop()) {
          --queued_;
          task();
          break;
        }
      }
    }
  }

  // False when it is time to exit. After a long sleep, requests are sparse and spinning is waste.
  bool await_task(bool& is_busy) {
    ++spinning_;
    Spinner spinner(kSpinNs);
    while (is_busy && queued_ <= 0 && spinner.spin()) {
    }
    --spinning_;
    if (queued_ > 0) return is_busy = true;
    std::unique_lock lock(sleep_mutex_);
    if (queued_ > 0) return is_busy = true;
    if (dismissed_) return false;
    const int64_t asleep_at = now_ns();
    Sleeper sleeper;
    sleepers_.push_back(&sleeper);
    sleeper.sleep(lock);
    is_busy = now_ns() - asleep_at < kLongSleepNs;
    return true;
  }

  static inline thread_local const Crew* own_crew = nullptr;
  static inline thread_local size_t own_index = 0;

  std::vector<TaskQueue> queues_;
  std::atomic<size_t> next_queue_{0};
  std::atomic<int> queued_{0};
  std::atomic<int> spinning_{0};
  std::mutex sleep_mutex_;
  std::vector<Sleeper*> sleepers_;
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
