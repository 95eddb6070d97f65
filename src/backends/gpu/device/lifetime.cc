#include "backends/gpu/device/lifetime.h"

#include <atomic>
#include <cstdlib>

#include "base/error.h"
#include "runtime/sched/fork.h"

namespace oarlock::gpu {
namespace {

std::atomic<bool> is_exiting{false};

}  // namespace

Lifetime::Lifetime() : generation_(fork_generation()) {
  static_cast<void>(std::atexit([] { is_exiting = true; }));
}

bool Lifetime::is_alive() const { return generation_ == fork_generation() && !is_exiting; }

void Lifetime::require_alive(std::string_view device) const {
  if (generation_ != fork_generation()) fail_in_forked_child(device);
  if (is_exiting) fail(ErrorKind::kDevice, "{} is closed, because the process is exiting", device);
}

void fail_in_forked_child(std::string_view device) {
  fail(ErrorKind::kDevice,
       "{} cannot be used in a process that was forked after its driver had started; fork "
       "earlier, or start a new process (in Python, with multiprocessing's 'spawn')",
       device);
}

}  // namespace oarlock::gpu
