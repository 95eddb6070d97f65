// What both ends of a connection to a server do alike: sending, waiting, and judging silence.
#pragma once

#include <poll.h>

#include <chrono>
#include <span>

#include "base/function_ref.h"
#include "rpc/stream.h"
#include "rpc/wire.h"

namespace oarlock::rpc {

// How often an end that has nothing else to say shows that it is alive.
constexpr std::chrono::seconds kHeartbeatInterval{1};

// A server takes a call of this size, and the handles that are released with it, even from a client
// that is at its limit of memory. Before a larger call, handles go in a packet of their own.
constexpr size_t kLargeCall = size_t{16} << 20;

// After this many seconds without a sign of life, a worker counts as frozen: 10, or what
// OARLOCK_RPC_SILENCE says. A client gets three times as long.
int silence_seconds();

// Sends what the stream takes of a sealed packet without blocking. False if that was nothing.
bool send_some(Stream& stream, Packet& packet);

// poll() until `deadline`. It may return early.
void sleep_on(std::span<pollfd> entries, Clock::time_point deadline);

// Brief busy waits, while those have been paying off: on one machine or a fast network, being woken
// takes longer than the rest of a round trip. For one thread at a time.
class Poller {
 public:
  // Repeats `attempt` for a moment, or not at all. Whether it succeeded. An attempt that reads is
  // done one system call sooner than one that asks whether it could.
  bool spin(FunctionRef<bool()> attempt);
  // Spins on poll(), and then sleeps.
  void wait(std::span<pollfd> entries, Clock::time_point deadline);

 private:
  int waits_to_skip_ = 0;
  int penalty_ = 0;
};

}  // namespace oarlock::rpc
