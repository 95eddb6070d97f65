// Asks a tracker, Oarlock's or TVM's, for a server or for the state of the farm.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "rpc/security.h"
#include "rpc/socket.h"
#include "rpc/tracker/protocol.h"

namespace oarlock::rpc {

struct LeaseRequest {
  Address tracker;
  std::string key;
  int64_t priority = 1;           // The highest is served first.
  std::optional<double> timeout;  // Seconds to wait for a free server.
  Security security;
  std::function<void()> check;  // As in Patience.
};

// Waits for a ticket and calls `redeem`, which should connect with it. If that throws an RPC error,
// the ticket was stale and another is asked for. Running out of time is a timeout that names the
// keys that exist.
void lease_server(const LeaseRequest& request, const std::function<void(const Ticket&)>& redeem);

tracker::Summary tracker_summary(const Address& address, const Security& security,
                                 const Patience& patience = {});

}  // namespace oarlock::rpc
