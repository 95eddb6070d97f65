// Time, and waiting for a moment without sleeping.
#pragma once

#include <cstdint>
#include <ctime>

namespace oarlock {

inline int64_t read_clock_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

inline int64_t now_ns() { return read_clock_ns(CLOCK_MONOTONIC); }

// Up to a few milliseconds behind now_ns(), but cheap enough to read before every kernel.
inline int64_t coarse_now_ns() {
#ifdef CLOCK_MONOTONIC_COARSE
  return read_clock_ns(CLOCK_MONOTONIC_COARSE);
#else
  return now_ns();
#endif
}

// One turn of a busy wait that gives up after a while.
class Spinner {
 public:
  explicit Spinner(int64_t patience_ns) : patience_ns_(patience_ns) {}

  void reset() { turns_ = 0; }

  // False once patience has run out.
  bool spin() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
    if (++turns_ % kTurnsPerLook != 0) return true;
    if (turns_ == kTurnsPerLook) give_up_at_ = now_ns() + patience_ns_;
    return now_ns() < give_up_at_;
  }

 private:
  static constexpr int64_t kTurnsPerLook = 32;

  int64_t patience_ns_;
  int64_t turns_ = 0;
  int64_t give_up_at_ = 0;
};

}  // namespace oarlock
