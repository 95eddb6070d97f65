#include "rpc/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "rpc/security.h"

namespace oarlock::rpc {
namespace {

constexpr int kKeepaliveIdleSeconds = 10;
constexpr int kKeepaliveIntervalSeconds = 5;
constexpr int kKeepaliveProbes = 4;

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (error != 0) {
    fail(ErrorKind::kRpc, "cannot find the host '{}': {}", address.host, gai_strerror(error));
  }
  return {list, freeaddrinfo};
}

bool is_loopback(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 == 127;
  }
  return address->sa_family == AF_INET6 &&
         IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

// `get_name` is getsockname or getpeername.
Address name_of(int socket, int (*get_name)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (get_name(socket, address, &size) != 0 ||
      (storage.ss_family != AF_INET && storage.ss_family != AF_INET6) ||
      getnameinfo(address, size, host, sizeof host, port, sizeof port,
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  // An IPv4 peer of an IPv6 listener goes by its IPv4 address.
  constexpr std::string_view kMapped = "::ffff:";
  std::string_view text = host;
  if (text.starts_with(kMapped) && text.find('.') != text.npos) text.remove_prefix(kMapped.size());
  return {std::string(text), static_cast<uint16_t>(std::stoi(port))};
}

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

void tune(int socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdleSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveIntervalSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
}

Descriptor open_socket(const addrinfo& entry) {
  return Descriptor(socket(entry.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Gives 0, or the number of the error.
int try_connect(int socket, const addrinfo& entry, const Patience& patience) {
  if (connect(socket, entry.ai_addr, entry.ai_addrlen) != 0) {
    if (errno != EINPROGRESS) return errno;
    if (!wait_for(socket, POLLOUT, patience)) return ETIMEDOUT;
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0) return errno;
    if (error != 0) return error;
  }
  // Dialling a local port that nobody listens on can, rarely, connect a socket to itself.
  return name_of(socket, getsockname) == name_of(socket, getpeername) ? ECONNREFUSED : 0;
}

}  // namespace

Clock::time_point seconds_from_now(double seconds) {
  constexpr double kForever = 1e9;
  if (!(seconds < kForever)) return Clock::time_point::max();
  const std::chrono::duration<double> duration(std::max(seconds, 0.0));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(duration);
}

Patience Patience::at_most(double seconds) const {
  return {std::min(deadline, seconds_from_now(seconds)), check};
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

bool wait_for(int fd, short events, const Patience& patience) {
  using std::chrono::milliseconds;
  const milliseconds slice(patience.check ? 100 : 3'600'000);
  while (true) {
    const auto left = std::chrono::ceil<milliseconds>(patience.deadline - Clock::now());
    pollfd entry{fd, events, 0};
    const int ready =
        poll(&entry, 1, static_cast<int>(std::clamp(left, milliseconds(0), slice).count()));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) {
      fail(ErrorKind::kRpc, "cannot wait for a socket: {}", std::strerror(errno));
    }
    if (patience.check) patience.check();
    if (left.count() <= 0) return false;
  }
}

Listener listen_on(const Address& address, const Security& security, bool insecure) {
  const AddressList list = resolve(address);
  int error = 0;
  for (const addrinfo* entry = list.get(); entry; entry = entry->ai_next) {
    if (!is_loopback(entry->ai_addr) && !security.has_token() && !insecure) {
      fail(ErrorKind::kRpc,
           "listening on {} lets in anyone who can reach this machine: give a token ({} or "
           "--token-file), or say --insecure",
           address.host, kTokenVariable);
    }
    Descriptor socket = open_socket(*entry);
    if (socket) set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (socket && bind(socket.get(), entry->ai_addr, entry->ai_addrlen) == 0 &&
        listen(socket.get(), SOMAXCONN) == 0) {
      Address bound = name_of(socket.get(), getsockname);
      return {std::move(socket), std::move(bound), entry->ai_family == AF_INET6};
    }
    error = errno;
    if (error == EADDRINUSE) break;
  }
  fail(ErrorKind::kRpc, "cannot listen on {}: {}", address.text(), std::strerror(error));
}

Descriptor accept_from(int listener) {
  Descriptor socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
  if (socket) tune(socket.get());
  return socket;
}

Descriptor connect_to(const Address& address, const Patience& patience) {
  const AddressList list = resolve(address);
  int error = 0;
  for (const addrinfo* entry = list.get(); entry; entry = entry->ai_next) {
    Descriptor socket = open_socket(*entry);
    error = socket ? try_connect(socket.get(), *entry, patience) : errno;
    if (error != 0) continue;
    fcntl(socket.get(), F_SETFL, fcntl(socket.get(), F_GETFL) & ~O_NONBLOCK);
    tune(socket.get());
    return socket;
  }
  fail(ErrorKind::kRpc, "cannot connect to {}: {}", address.text(), std::strerror(error));
}

Address peer_address(int socket) { return name_of(socket, getpeername); }

size_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace oarlock::rpc
