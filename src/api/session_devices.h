// The devices that a session runs on, and what it knows of its placement on them.
#pragma once

#include <atomic>

#include "api/devices.h"
#include "api/session.h"
#include "runtime/sched/fork.h"

namespace oarlock {

// Whether it is a server's.
bool is_remote(const std::string& device);

// A saved program gets a server's device only if the options name it or hold it open. Thread-safe.
class SessionDevices {
 public:
  SessionDevices(const Program& program, const SessionOptions& options);

  // As Program::devices lists them.
  const std::vector<Target>& targets() const { return targets_; }
  const std::vector<std::shared_ptr<Device>>& devices() const { return devices_; }
  const std::vector<MemorySpace*>& spaces() const { return spaces_; }

  // Notes what compiling a deferred function has decided.
  void learn(const Placement& part);
  PlacementReport report() const;
  std::optional<std::string> take_warning();

 private:
  std::vector<std::string> names() const;

  const Program& program_;
  std::vector<Target> targets_;
  std::vector<std::shared_ptr<Device>> devices_;
  std::vector<MemorySpace*> spaces_;

  mutable ForkSafeMutex mutex_;
  std::optional<Placement> learned_;  // The program's, once there is something to add to it.
  std::atomic<bool> must_warn_{false};
};

}  // namespace oarlock
