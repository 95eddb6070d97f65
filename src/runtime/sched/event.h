// The end of some work on a device. It is reused: one thread arms and awaits it, and any one thread
// completes it.
#pragma once

#include <atomic>
#include <optional>

#include "runtime/sched/team.h"

namespace oarlock {

class Event {
 public:
  // Before the work is submitted. `continuation` is posted to `team` if it has to be waited for.
  void arm(Team& team, Work& continuation) {
    team_ = &team;
    continuation_ = &continuation;
    state_.store(State::kPending, std::memory_order_relaxed);
  }

  // After it is submitted. True if it is still under way: the continuation may then start at any
  // moment, so the caller must return without touching anything.
  bool suspend() {
    State expected = State::kPending;
    return state_.load(std::memory_order_acquire) == expected &&
           state_.compare_exchange_strong(expected, State::kAwaited, std::memory_order_acq_rel);
  }

  // The device's last access to the event, and to anything else of the run.
  void complete() {
    if (state_.exchange(State::kComplete, std::memory_order_acq_rel) != State::kAwaited) return;
    const Ref<Team> team(team_);
    team->post(*continuation_);
  }

  // Stops the run at once, so that other chains give up too, and completes.
  void fail(const Error& error) {
    team_->control().stop(error);
    complete();
  }

 private:
  enum class State : uint8_t { kPending, kAwaited, kComplete };

  std::atomic<State> state_{State::kComplete};
  Team* team_ = nullptr;
  Work* continuation_ = nullptr;
};

}  // namespace oarlock
