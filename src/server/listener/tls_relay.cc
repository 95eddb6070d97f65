#include "server/listener/tls_relay.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/error.h"

namespace oarlock::server {

TlsRelay::TlsRelay(EventLoop& loop, rpc::Stream& outer, rpc::Descriptor inner)
    : inner_stream_(std::move(inner), rpc::Role::kServer, {}, "the worker"),
      outer_{outer, {loop, outer.fd()}},
      inner_{inner_stream_, {loop, inner_stream_.fd()}},
      turn_(loop) {}

bool TlsRelay::Flow::move() {
  if (is_over) return false;
  try {
    if (unsent.empty() && !is_dry) {
      const std::optional<size_t> count = from.stream.try_read(buffer);
      if (!count) return false;
      is_dry = *count == 0;
      unsent = std::span(buffer).first(*count);
    }
    while (!unsent.empty()) {
      const size_t count = to.stream.try_write(unsent);
      if (count == 0) return false;
      unsent = unsent.subspan(count);
    }
  } catch (const Error&) {
    is_dry = true;
    shutdown(from.stream.fd(), SHUT_RD);
  }
  if (is_dry) shutdown(to.stream.fd(), SHUT_WR);
  is_over = is_dry;
  return true;
}

void TlsRelay::pump() {
  constexpr int kMovesPerTurn = 32;
  const Callback again = [this] { pump(); };
  for (Flow* flow : {&inward_, &outward_}) {
    int moves = 0;
    while (moves < kMovesPerTurn && flow->move()) ++moves;
    if (flow->is_over) continue;
    if (moves == kMovesPerTurn) {
      turn_.after(0, again);
    } else if (flow->unsent.empty()) {
      flow->from.watch.once(POLLIN, again);
    } else {
      flow->to.watch.once(POLLOUT, again);
    }
  }
  if (inward_.is_over && outward_.is_over && on_end) std::exchange(on_end, nullptr)();
}

}  // namespace oarlock::server
