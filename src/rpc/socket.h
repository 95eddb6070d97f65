// TCP sockets, and how long to wait for them. Failing is an RPC error.
#pragma once

#include <chrono>
#include <functional>
#include <utility>

#include "rpc/address.h"

namespace oarlock::rpc {

class Security;

using Clock = std::chrono::steady_clock;

// That many seconds from now; never, for infinity and anything near it.
Clock::time_point seconds_from_now(double seconds);

// What may end a blocking call early. By default, nothing.
struct Patience {
  Clock::time_point deadline = Clock::time_point::max();
  // Called ten times a second while blocked. It ends the call by throwing.
  std::function<void()> check;

  // The same, but for at most `seconds` from now.
  Patience at_most(double seconds) const;
  bool has_run_out() const { return Clock::now() >= deadline; }
  bool is_endless() const { return deadline == Clock::time_point::max() && !check; }
};

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Waits for poll() `events`, or for an error on `fd`. False if the deadline came first.
bool wait_for(int fd, short events, const Patience& patience);

struct Listener {
  Descriptor socket;  // Non-blocking.
  Address address;    // Numeric, with the port that was chosen.
  bool is_ipv6 = false;
};

// Port 0 takes a free one. An address beyond loopback is refused without a token or `insecure`.
Listener listen_on(const Address& address, const Security& security, bool insecure);

// The next connection that is waiting. If there is none to be had, errno says why. Like those of
// connect_to(), the socket is blocking, close-on-exec, sends at once, and has TCP keepalive, which
// notices a vanished host within half a minute.
Descriptor accept_from(int listener);
Descriptor connect_to(const Address& address, const Patience& patience);

// Numeric. Empty if the connection has broken.
Address peer_address(int socket);

// Lifts the soft limit on open descriptors to the hard one, and gives it.
size_t raise_descriptor_limit();

}  // namespace oarlock::rpc
