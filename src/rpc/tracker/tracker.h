// The tracker: a matchmaker behind a listening socket, all on one thread.
#pragma once

#include <memory>

#include "rpc/stream.h"
#include "rpc/tracker/matchmaker.h"

namespace oarlock::rpc::tracker {

struct Limits {
  size_t connections = 16'384;  // Or fewer, if the system allows too few descriptors.
  double handshake_seconds = kHandshakeSeconds;
  double reply_seconds = 30;   // For a peer to take replies that its socket has no room for.
  size_t record_bytes = 4096;  // All that one connection has said of itself.
  QueueLimits queues;
};

class Tracker {
 public:
  Tracker(Listener listener, Security security, const Limits& limits = {});
  ~Tracker();

  // Makes SIGINT and SIGTERM call stop().
  void stop_on_signals();
  // Serves until stop(), which any thread may call.
  void run();
  void stop();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace oarlock::rpc::tracker
