// Staying usable in a child process, where only the thread that forked goes on.
#pragma once

#include <cstdint>
#include <mutex>

namespace oarlock {

// Differs between a process and its forked child. State that belongs to other threads records it,
// and is abandoned when it no longer matches.
uint32_t fork_generation();

// A mutex that fork() waits for, so the child never finds it held by a thread that is gone. While
// holding one, take no other, and neither make nor destroy one.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  friend class ForkGuard;

  std::mutex mutex_;
  ForkSafeMutex* previous_ = nullptr;
  ForkSafeMutex* next_ = nullptr;
};

}  // namespace oarlock
