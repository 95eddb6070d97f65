// What both ends of a connection to a server do alike: sending, waiting, and judging silence.
#pragma once

#include <poll.h>

#include <chrono>
#include <span>

#include "rpc/stream.h"
#include "rpc/wire.h"

namespace oarlock::rpc {

// How often an end that has nothing else to say shows that it is alive.
constexpr std::chrono::seconds kHeartbeatInterval{1};

// After this many seconds without a sign of life, a worker counts as frozen: 10, or what
// OARLOCK_RPC_SILENCE says. A client gets three times as long.
int silence_seconds();

// Sends what the stream takes of a sealed packet without blocking. False if that was nothing.
bool send_some(Stream& stream, Packet& packet);

// poll(), after a brief busy wait while those have been paying off: on one machine or a fast
// network, being woken takes longer than the rest of a round trip. For one thread at a time.
class Poller {
 public:
  // May return early.
  void wait(std::span<pollfd> entries, Clock::time_point deadline);

 private:
  bool spin(std::span<pollfd> entries);

  int waits_to_skip_ = 0;
  int penalty_ = 0;
};

}  // namespace oarlock::rpc
