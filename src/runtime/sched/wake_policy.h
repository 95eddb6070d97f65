// Whether a run should wake sleeping threads. Waking one costs more time and CPU than it saves in a
// short run, so after an idle spell a run starts alone if the one before it was short, and asks for
// help only if it turns out longer. One thread uses it at a time. Times are in nanoseconds.
#pragma once

#include <cstdint>

namespace oarlock {

class WakePolicy {
 public:
  static constexpr int64_t kShortRun = 300'000;
  static constexpr int64_t kIdleSpell = 2'000'000;

  // The run could use help now. Gives whether to ask for it.
  bool should_ask(int64_t now) {
    if (!has_wanted_help_) {
      has_wanted_help_ = true;
      first_wanted_ = now;
      is_holding_back_ = last_was_short_ && now - last_ended_ > kIdleSpell;
    }
    if (now - first_wanted_ >= kShortRun) is_holding_back_ = false;
    return !is_holding_back_;
  }

  bool has_wanted_help() const { return has_wanted_help_; }
  bool is_holding_back() const { return is_holding_back_; }

  // For a run that has wanted help.
  void end_run(int64_t now) {
    last_was_short_ = now - first_wanted_ < kShortRun;
    last_ended_ = now;
    has_wanted_help_ = is_holding_back_ = false;
  }

 private:
  int64_t first_wanted_ = 0;
  int64_t last_ended_ = 0;
  bool has_wanted_help_ = false;
  bool is_holding_back_ = false;
  bool last_was_short_ = false;
};

}  // namespace oarlock
