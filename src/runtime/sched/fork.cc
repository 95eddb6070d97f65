#include "runtime/sched/fork.h"

#include <pthread.h>

#include <atomic>

namespace oarlock {

// The list of all fork-safe mutexes. Its state needs no construction or destruction.
class ForkGuard {
 public:
  static void install() {
    static const int installed = pthread_atfork(lock_all, unlock_all, [] {
      generation.fetch_add(1, std::memory_order_relaxed);
      unlock_all();
    });
    static_cast<void>(installed);
  }

  static void add(ForkSafeMutex& mutex) {
    install();
    const std::lock_guard lock(list_mutex);
    mutex.next_ = first;
    if (first) first->previous_ = &mutex;
    first = &mutex;
  }

  static void remove(ForkSafeMutex& mutex) {
    const std::lock_guard lock(list_mutex);
    (mutex.previous_ ? mutex.previous_->next_ : first) = mutex.next_;
    if (mutex.next_) mutex.next_->previous_ = mutex.previous_;
  }

  static inline std::atomic<uint32_t> generation{0};

 private:
  static void lock_all() {
    list_mutex.lock();
    for (ForkSafeMutex* mutex = first; mutex; mutex = mutex->next_) mutex->lock();
  }

  static void unlock_all() {
    for (ForkSafeMutex* mutex = first; mutex; mutex = mutex->next_) mutex->unlock();
    list_mutex.unlock();
  }

  static inline std::mutex list_mutex;
  static inline ForkSafeMutex* first = nullptr;
};

uint32_t fork_generation() {
  ForkGuard::install();
  return ForkGuard::generation.load(std::memory_order_relaxed);
}

ForkSafeMutex::ForkSafeMutex() { ForkGuard::add(*this); }
ForkSafeMutex::~ForkSafeMutex() { ForkGuard::remove(*this); }

}  // namespace oarlock
