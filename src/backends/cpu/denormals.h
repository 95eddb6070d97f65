// Treats denormal numbers as zero on this thread while it lives, and then restores the mode.
//
// Many processors take a hundred times as long to multiply them. They are flushed only in sums of
// products, where nothing of their size survives beside a normal term.
#pragma once

#include <cstdint>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace oarlock::cpu {

class FlushDenormals {
 public:
  FlushDenormals() : saved_(read_mode()) { write_mode(saved_ | kFlush); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { write_mode(saved_); }

 private:
#if defined(__SSE__)
  static constexpr uint64_t kFlush = 0x8040;  // Of MXCSR: results, and operands.
  static uint64_t read_mode() { return _mm_getcsr(); }
  static void write_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;  // Of FPCR: both.
  static uint64_t read_mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t read_mode() { return 0; }
  static void write_mode(uint64_t /*mode*/) {}
#endif

  const uint64_t saved_;
};

}  // namespace oarlock::cpu
