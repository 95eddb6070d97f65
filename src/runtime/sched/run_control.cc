#include "runtime/sched/run_control.h"

#include <algorithm>
#include <utility>

#include "runtime/sched/clock.h"

namespace oarlock {
namespace {

constexpr int64_t kPollIntervalNs = 20'000'000;
constexpr double kLongestTimeoutSeconds = 1e9;

}  // namespace

void RunControl::begin(const RunOptions& options, const Cancellation* closing) {
  options_ = &options;
  closing_ = closing;
  next_poll_ns_ = 0;
  stopped_.store(false, std::memory_order_relaxed);
  if (!options.timeout_seconds) return;
  const double seconds = *options.timeout_seconds;
  if (!(seconds >= 0))
    fail(ErrorKind::kInput, "the timeout must be 0 seconds or more, not {}", seconds);
  deadline_ns_ =
      seconds == 0
          ? 0
          : now_ns() + static_cast<int64_t>(std::min(seconds, kLongestTimeoutSeconds) * 1e9);
}

std::optional<Error> RunControl::take_error() {
  if (!is_stopped()) return {};
  const std::lock_guard lock(mutex_);
  return std::exchange(error_, std::nullopt);
}

void RunControl::stop(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!stopped_.exchange(true, std::memory_order_relaxed)) error_ = error;
}

bool RunControl::should_stop(bool on_calling_thread) {
  if (is_stopped()) return true;
  if (options_->cancellation && options_->cancellation->is_requested()) {
    stop({ErrorKind::kCancelled, "the run was cancelled"});
  } else if (closing_ && closing_->is_requested()) {
    stop({ErrorKind::kCancelled, "the run was cancelled, because its session was closed"});
  }
  const bool polls = on_calling_thread && options_->is_interrupted;
  if (polls || options_->timeout_seconds) {
    const int64_t now = coarse_now_ns();
    if (options_->timeout_seconds && now >= deadline_ns_) {
      stop({ErrorKind::kTimeout,
            fmt::format("the run did not finish within {:g} s", *options_->timeout_seconds)});
    }
    if (polls && now >= next_poll_ns_) {
      // The first look only starts the interval, so a short run never polls.
      if (next_poll_ns_ != 0 && options_->is_interrupted())
        stop({ErrorKind::kCancelled, "the run was interrupted"});
      next_poll_ns_ = now + kPollIntervalNs;
    }
  }
  return is_stopped();
}

}  // namespace oarlock
