#include "cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/report.h"

namespace oarlock::cli {

Progress::Progress(std::string label, uint64_t total_bytes)
    : label_(std::move(label)), total_(total_bytes), is_visible_(isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (width_ > 0) std::fprintf(stderr, "\r%*s\r", static_cast<int>(width_), "");
}

void Progress::advance(uint64_t bytes) {
  constexpr std::chrono::milliseconds kInterval(100);
  done_ = std::min(total_, done_ + bytes);
  const auto now = std::chrono::steady_clock::now();
  if (!is_visible_ || total_ == 0 || now < next_draw_) return;
  next_draw_ = now + kInterval;
  const std::string line = fmt::format("{}: {:3}%, {} of {}", label_, done_ * 100 / total_,
                                       size_text(done_), size_text(total_));
  width_ = std::max(width_, line.size());
  std::fprintf(stderr, "\r%-*s", static_cast<int>(width_), line.c_str());
}

}  // namespace oarlock::cli
