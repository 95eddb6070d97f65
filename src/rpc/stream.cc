#include "rpc/stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace oarlock::rpc {
namespace {

constexpr int kSendFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
constexpr unsigned char kTlsHandshakeRecord = 22;
constexpr size_t kTlsRecordBytes = 16384;
// A fatal alert: what a listener without a token answers to a peer with one.
constexpr unsigned char kNoTokenAlert[] = {21, 3, 3, 0, 2, 2, SSL_AD_UNKNOWN_PSK_IDENTITY};

bool would_block() { return errno == EAGAIN || errno == EINTR; }

int socket_of(BIO* bio) { return static_cast<Descriptor*>(BIO_get_data(bio))->get(); }

// OpenSSL's own socket layer would block, and raise SIGPIPE.
const BIO_METHOD* socket_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "oarlock");
    if (!made) throw std::bad_alloc();
    BIO_meth_set_read(made, [](BIO* bio, char* data, int size) {
      const ssize_t count = recv(socket_of(bio), data, static_cast<size_t>(size), MSG_DONTWAIT);
      BIO_clear_retry_flags(bio);
      if (count < 0 && would_block()) BIO_set_retry_read(bio);
      if (count == 0) BIO_set_flags(bio, BIO_FLAGS_IN_EOF);
      return static_cast<int>(count);
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* data, int size) {
      const ssize_t count = send(socket_of(bio), data, static_cast<size_t>(size), kSendFlags);
      BIO_clear_retry_flags(bio);
      if (count < 0 && would_block()) BIO_set_retry_write(bio);
      return static_cast<int>(count);
    });
    BIO_meth_set_ctrl(made, [](BIO* bio, int command, long, void*) -> long {
      if (command == BIO_CTRL_EOF) return BIO_test_flags(bio, BIO_FLAGS_IN_EOF) != 0;
      return command == BIO_CTRL_FLUSH;
    });
    return made;
  }();
  return method;
}

void clear_errors() {
  ERR_clear_error();
  errno = 0;
}

// Closing with input unread would reset the connection, and might lose the answer.
void answer_and_discard(int socket, const void* answer, size_t size) {
  char unread[4096];
  recv(socket, unread, sizeof unread, MSG_DONTWAIT);
  send(socket, answer, size, kSendFlags);
}

}  // namespace

Stream::Stream(Descriptor socket, Role role, Security security, std::string peer)
    : socket_(std::move(socket)),
      role_(role),
      security_(std::move(security)),
      peer_(std::move(peer)) {}

Stream::~Stream() = default;

std::unique_ptr<Stream> Stream::connect(const Address& address, std::string_view what,
                                        const Security& security, const Patience& patience) {
  const Patience brief = patience.at_most(kHandshakeSeconds);
  auto stream = std::make_unique<Stream>(connect_to(address, brief), Role::kClient, security,
                                         fmt::format("the {} at {}", what, address.text()));
  stream->handshake(brief);
  return stream;
}

void Stream::handshake(const Patience& patience) {
  while (const short events = try_handshake()) await(events, patience);
}

short Stream::try_handshake() {
  if (!tls_) {
    if (role_ == Role::kServer && !check_first_byte()) return POLLIN;
    if (!security_.has_token()) return 0;
    start_tls();
  }
  clear_errors();
  const int result = SSL_do_handshake(tls_.get());
  const int system_error = errno;
  // OpenSSL calls a session that rests on a pre-shared key "reused".
  if (result == 1 && SSL_session_reused(tls_.get())) return 0;
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return POLLIN;
  if (error == SSL_ERROR_WANT_WRITE) return POLLOUT;
  fail_handshake(system_error);
}

// A plain peer may send a mere four bytes and wait, which TLS would take for part of a header.
bool Stream::check_first_byte() {
  std::byte first{};
  const std::optional<size_t> count = receive({&first, 1}, MSG_PEEK | MSG_DONTWAIT);
  if (!count) return false;
  if (*count == 0) fail_lost(0);
  const bool speaks_tls = first == std::byte{kTlsHandshakeRecord};
  if (speaks_tls == security_.has_token()) return true;
  if (speaks_tls) {
    answer_and_discard(fd(), kNoTokenAlert, sizeof kNoTokenAlert);
    fail(ErrorKind::kRpc, "{} has a token, and there is none here", peer_);
  }
  answer_and_discard(fd(), &kTokenRequired, sizeof kTokenRequired);
  fail(ErrorKind::kRpc, "{} has no token", peer_);
}

void Stream::start_tls() {
  tls_ = security_.new_tls(role_);
  BIO* bio = BIO_new(socket_method());
  if (!bio) throw std::bad_alloc();
  BIO_set_data(bio, &socket_);
  BIO_set_init(bio, 1);
  SSL_set_bio(tls_.get(), bio, bio);
}

std::optional<size_t> Stream::receive(std::span<std::byte> bytes, int flags) {
  const ssize_t count = recv(fd(), bytes.data(), bytes.size(), flags);
  if (count >= 0) return static_cast<size_t>(count);
  if (!would_block()) fail_lost(errno);
  return std::nullopt;
}

std::optional<size_t> Stream::try_read(std::span<std::byte> bytes) {
  if (!tls_) return receive(bytes, MSG_DONTWAIT);
  const std::lock_guard lock(tls_mutex_);
  clear_errors();
  size_t count = 0;
  if (SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), &count)) return count;
  const int system_error = errno;
  const int error = SSL_get_error(tls_.get(), 0);
  if (error == SSL_ERROR_ZERO_RETURN) return 0;
  if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) fail_lost(system_error);
  return std::nullopt;
}

size_t Stream::try_write(std::span<const std::byte> head, std::span<const std::byte> body) {
  if (head.empty()) std::swap(head, body);
  if (head.empty()) return 0;
  if (!tls_) {
    iovec parts[] = {{const_cast<std::byte*>(head.data()), head.size()},
                     {const_cast<std::byte*>(body.data()), body.size()}};
    const msghdr message{.msg_iov = parts, .msg_iovlen = 2};
    const ssize_t count = body.empty() ? send(fd(), head.data(), head.size(), kSendFlags)
                                       : sendmsg(fd(), &message, kSendFlags);
    if (count < 0 && !would_block()) fail_lost(errno);
    return static_cast<size_t>(std::max<ssize_t>(count, 0));
  }
  // A short head shares a record with the start of the body.
  std::byte joined[kTlsRecordBytes];
  if (head.size() < sizeof joined && !body.empty()) {
    const size_t extra = std::min(body.size(), sizeof joined - head.size());
    std::memcpy(joined, head.data(), head.size());
    std::memcpy(joined + head.size(), body.data(), extra);
    head = {joined, head.size() + extra};
  }
  const std::lock_guard lock(tls_mutex_);
  clear_errors();
  size_t count = 0;
  if (SSL_write_ex(tls_.get(), head.data(), head.size(), &count)) return count;
  const int system_error = errno;
  if (SSL_get_error(tls_.get(), 0) != SSL_ERROR_WANT_WRITE) fail_lost(system_error);
  return 0;
}

size_t Stream::try_gather(std::span<const std::span<const std::byte>> parts) {
  if (parts.size() == 1) return try_write(parts[0]);
  if (tls_) return try_write(parts[0], parts[1]);
  iovec vectors[kMostParts];
  for (size_t i = 0; i < parts.size(); ++i)
    vectors[i] = {const_cast<std::byte*>(parts[i].data()), parts[i].size()};
  const msghdr message{.msg_iov = vectors, .msg_iovlen = parts.size()};
  const ssize_t count = sendmsg(fd(), &message, kSendFlags);
  if (count < 0 && !would_block()) fail_lost(errno);
  return static_cast<size_t>(std::max<ssize_t>(count, 0));
}

bool Stream::has_buffered_input() {
  if (!tls_) return false;
  const std::lock_guard lock(tls_mutex_);
  return SSL_has_pending(tls_.get());
}

size_t Stream::read_some(std::span<std::byte> bytes, const Patience& patience) {
  // Blocking in the read itself saves two system calls.
  const bool may_block = !tls_ && patience.is_endless();
  while (true) {
    if (const auto count = may_block ? receive(bytes, 0) : try_read(bytes)) return *count;
    await(POLLIN, patience);
  }
}

void Stream::read(std::span<std::byte> bytes, const Patience& patience) {
  while (!bytes.empty()) {
    const size_t count = read_some(bytes, patience);
    if (count == 0) fail_lost(0);
    bytes = bytes.subspan(count);
  }
}

void Stream::write(std::span<const std::byte> head, std::span<const std::byte> body,
                   const Patience& patience) {
  while (!head.empty() || !body.empty()) {
    const size_t count = try_write(head, body);
    if (count == 0) await(POLLOUT, patience);
    const size_t of_head = std::min(count, head.size());
    head = head.subspan(of_head);
    body = body.subspan(count - of_head);
  }
}

uint32_t Stream::read_answer(const Patience& patience) {
  uint32_t answer = 0;
  read(std::as_writable_bytes(std::span(&answer, 1)), patience);
  if (answer == kTokenRequired) {
    fail(ErrorKind::kRpc, "{} needs a token: set {}", peer_, kTokenVariable);
  }
  return answer;
}

void Stream::shut_down() noexcept { shutdown(fd(), SHUT_RDWR); }

void Stream::await(short events, const Patience& patience) const {
  if (!wait_for(fd(), events, patience)) fail(ErrorKind::kRpc, "{} does not answer", peer_);
}

void Stream::fail_handshake(int system_error) const {
  const int reason = ERR_GET_REASON(ERR_get_error());
  ERR_clear_error();
  if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_PSK_IDENTITY) {
    fail(ErrorKind::kRpc, "{} has no token, and one was given here: give both the same, or neither",
         peer_);
  }
  if (reason != 0) fail(ErrorKind::kRpc, "{} has a different token", peer_);
  fail(ErrorKind::kRpc, "{} hung up during the TLS handshake{}: does it have the token?", peer_,
       system_error ? fmt::format(" ({})", std::strerror(system_error)) : "");
}

void Stream::fail_lost(int system_error) const {
  const char* reason = tls_ ? ERR_reason_error_string(ERR_get_error()) : nullptr;
  if (system_error != 0) reason = std::strerror(system_error);
  if (!reason) fail(ErrorKind::kRpc, "{} closed the connection", peer_);
  fail(ErrorKind::kRpc, "lost the connection to {}: {}", peer_, reason);
}

}  // namespace oarlock::rpc
