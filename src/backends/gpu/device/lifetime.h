// When a driver may be called: not in a forked child, where its threads are gone and its locks may
// be held, and not once the process is exiting and the driver has torn itself down. Thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

namespace oarlock::gpu {

class Lifetime {
 public:
  // Make it after the driver has started, so that its exit handler runs before the driver's.
  Lifetime();

  // If not, whatever belongs to the driver is abandoned, and no lock that guards it is taken.
  bool is_alive() const;
  // Otherwise a device error that says why.
  void require_alive(std::string_view device) const;

 private:
  uint32_t generation_;
};

[[noreturn]] void fail_in_forked_child(std::string_view device);

}  // namespace oarlock::gpu
