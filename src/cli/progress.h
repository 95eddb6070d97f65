// A line on standard error that shows how far long work has got. One thread uses it.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace oarlock::cli {

// It prints nothing unless standard error is a terminal.
class Progress {
 public:
  Progress(std::string label, uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Erases the line.
  ~Progress();

  void advance(uint64_t bytes);

 private:
  std::string label_;
  uint64_t total_;
  uint64_t done_ = 0;
  bool is_visible_;
  size_t width_ = 0;  // Of the longest line so far.
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace oarlock::cli
