// Keeps a server registered with a tracker, Oarlock's or TVM's, from a thread of its own.
//
// It offers one ticket at a time, sends heartbeats, replaces a ticket that was handed out but never
// used, and finds the tracker again after losing it. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "rpc/address.h"
#include "rpc/security.h"

namespace oarlock::rpc {

struct Registration {
  Address tracker;
  std::string key;
  // Where clients should dial. With an empty host, wherever the tracker sees the server to be.
  Address advertised;
  Security security;

  // Between heartbeats, and between attempts to reach the tracker.
  double interval_seconds = 1;
  // The tracker is asked to drop this server after so much silence.
  double silence_seconds = 6;
  // For a client to arrive with a ticket that has been handed out.
  double ticket_seconds = 4;
};

// `advertise` is "", "HOST" or "HOST:PORT"; `bound` is where the server listens.
Address advertised_address(std::string_view advertise, const Address& bound);

class TrackerAgent {
 public:
  // Returns with the server on offer. A tracker that refuses is an RPC error. One that cannot be
  // reached is reported on standard error and tried again, since a board may boot before it.
  explicit TrackerAgent(Registration registration);
  // Leaves the tracker.
  ~TrackerAgent();

  // Whether `match_key`, which is what follows "client:" in a handshake, is the ticket on offer. If
  // so it is spent, and nothing is on offer until release(). Neither call blocks.
  bool claim(std::string_view match_key);
  // The lease has ended, in whatever way: offers a new ticket.
  void release();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock::rpc
