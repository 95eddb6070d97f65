#include "base/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>

#include "base/wording.h"

namespace oarlock {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience(1);
constexpr std::chrono::milliseconds kInterval(200);

std::atomic<ProgressMode> progress_mode = ProgressMode::kOff;
std::atomic<bool> is_line_taken = false;

bool is_watched() {
  if (progress_mode == ProgressMode::kOff || isatty(STDERR_FILENO) != 1) return false;
  const char* setting = std::getenv("OARLOCK_PROGRESS");
  return !setting || std::string_view(setting) != "0";
}

bool is_background_job() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

// A line that wraps cannot be drawn over. Its end says the most, so the start goes.
std::string fit_terminal(std::string text) {
  constexpr size_t kUsualColumns = 80;
  winsize size{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  const size_t room = (is_known ? size.ws_col : kUsualColumns) - 1;
  if (text.size() <= room) return text;
  size_t start = text.size() - room;
  while ((text[start] & 0xC0) == 0x80) ++start;  // Not inside a character.
  return text.substr(start);
}

}  // namespace

class Progress::Line {
 public:
  Line(std::string_view label, uint64_t total) : label_(printable(label)), total_(total) {
    ticker_ = std::thread([this] { tick(); });
  }

  ~Line() {
    {
      const std::lock_guard lock(mutex_);
      is_over_ = true;
    }
    ended_.notify_one();
    ticker_.join();
    if (width_ > 0) show("");
  }

  bool is_inherited() const { return process_ != getpid(); }

  void advance(uint64_t amount) {
    const std::lock_guard lock(mutex_);
    done_ += std::min(amount, total_ - done_);
    if (width_ == 0 && progress_mode == ProgressMode::kEager) draw();
  }

 private:
  void tick() {
    std::unique_lock lock(mutex_);
    for (Clock::duration pause = kPatience;
         !ended_.wait_for(lock, pause, [this] { return is_over_; }); pause = kInterval) {
      draw();
    }
  }

  void draw() {
    const std::chrono::duration<double> elapsed = Clock::now() - start_;
    if (done_ == 0) return show(fmt::format("{}: {:.0f} s", label_, elapsed.count()));
    const double share = static_cast<double>(done_) / static_cast<double>(total_);
    std::string text = fmt::format("{}: {:3}%", label_, static_cast<int>(share * 100));
    if (elapsed >= kPatience && done_ < total_)
      text += fmt::format(", {:.0f} s left", elapsed.count() * (1 - share) / share);
    show(text);
  }

  // The cursor ends at the start, so that a warning is written over the line and not after it.
  void show(const std::string& text) {
    if (is_background_job()) return;
    std::string line = fit_terminal(text);
    width_ = std::max(width_, line.size());
    line.resize(width_, ' ');
    std::fprintf(stderr, "\r%s\r", line.c_str());
  }

  const std::string label_;
  const uint64_t total_;
  const Clock::time_point start_ = Clock::now();
  const pid_t process_ = getpid();
  std::thread ticker_;
  std::condition_variable ended_;
  std::mutex mutex_;  // For what follows.
  uint64_t done_ = 0;
  size_t width_ = 0;  // Of the longest text so far.
  bool is_over_ = false;
};

void set_progress_mode(ProgressMode mode) { progress_mode = mode; }

Progress::Progress(std::string_view label, uint64_t total) {
  if (!is_watched() || is_line_taken.exchange(true)) return;
  try {
    line_ = std::make_unique<Line>(label, total);
  } catch (const std::system_error&) {
    is_line_taken = false;  // No thread is to be had, and the work matters more.
  }
}

Progress::~Progress() {
  if (!line_) return;
  if (line_->is_inherited()) std::ignore = line_.release();  // A forked child has no such thread.
  line_.reset();
  is_line_taken = false;
}

void Progress::advance(uint64_t amount) {
  if (line_ && !line_->is_inherited()) line_->advance(amount);
}

}  // namespace oarlock
