// A blocking connection to a tracker, for one thread. Failing is an RPC error.
#pragma once

#include "base/error.h"
#include "rpc/stream.h"
#include "rpc/tracker/protocol.h"

namespace oarlock::rpc::tracker {

// A tracker that takes longer to answer is taken for frozen.
constexpr double kAnswerSeconds = 10;

class Link {
 public:
  // `patience` bounds this and every later call.
  Link(const Address& address, const Security& security, const Patience& patience)
      : Link(connect_to(address, patience.at_most(kHandshakeSeconds)), address, security,
             patience) {}
  // On a socket that is connected already.
  Link(Descriptor socket, const Address& address, const Security& security, Patience patience);

  void send(std::string_view request);
  // Whether a reply starts to arrive by then.
  bool has_reply_by(Clock::time_point time);
  // The next reply. A refusal is an error.
  Reply receive();

  template <class Expected>
  Expected expect(Reply reply) const {
    if (auto* expected = std::get_if<Expected>(&reply)) return std::move(*expected);
    fail(ErrorKind::kRpc, "{} answered a question that was not asked", stream_.peer());
  }

  template <class Expected>
  Expected ask(std::string_view request) {
    send(request);
    return expect<Expected>(receive());
  }

 private:
  Patience patience_;
  Stream stream_;
};

}  // namespace oarlock::rpc::tracker
