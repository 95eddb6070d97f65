// Carries a TLS connection's plain text to and from a worker, which thus never holds the token or
// a key. For the listener's thread.
#pragma once

#include <array>

#include "rpc/stream.h"
#include "server/listener/event_loop.h"

namespace oarlock::server {

class TlsRelay {
 public:
  // `outer` must outlive it. `inner` is one end of a socket pair.
  TlsRelay(EventLoop& loop, rpc::Stream& outer, rpc::Descriptor inner);

  // Moves what can be moved now, and arranges for the rest. It calls `on_end` when both directions
  // have ended.
  void pump();

  Callback on_end;

 private:
  struct End {
    rpc::Stream& stream;
    Watch watch;
  };
  struct Flow {
    // Whether anything happened.
    bool move();

    End& from;
    End& to;
    std::array<std::byte, 65536> buffer;
    std::span<std::byte> unsent;
    bool is_dry = false;  // No more will come.
    bool is_over = false;
  };

  rpc::Stream inner_stream_;
  End outer_;
  End inner_;
  Flow inward_{outer_, inner_};
  Flow outward_{inner_, outer_};
  Timer turn_;
};

}  // namespace oarlock::server
