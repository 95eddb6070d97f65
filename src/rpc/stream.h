// A connection's bytes, over TLS if there is a token. Failing is an RPC error that names the peer.
//
// One thread may read while another writes, and any may call shut_down(). Nothing raises SIGPIPE.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "rpc/security.h"
#include "rpc/socket.h"

namespace oarlock::rpc {

// How long a peer has to connect, and to finish its side of a handshake.
constexpr double kHandshakeSeconds = 10;

// What a listener with a token answers to the magic number of a peer without one.
constexpr uint32_t kTokenRequired = 0x4E4B4F54;

class Stream {
 public:
  // Nothing is sent or received before the handshake. `peer` is for messages: "the tracker at X".
  Stream(Descriptor socket, Role role, Security security, std::string peer);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Connects and shakes hands, within kHandshakeSeconds. `what` is "server" or "tracker".
  static std::unique_ptr<Stream> connect(const Address& address, std::string_view what,
                                         const Security& security, const Patience& patience);

  int fd() const { return socket_.get(); }
  const std::string& peer() const { return peer_; }

  // Calls that block. Passing the deadline is an error, after which the stream is of no use.

  // A server learns here whether the client has a token, and tells it if they disagree.
  void handshake(const Patience& patience);
  // At least one byte, or 0 if the peer has closed.
  size_t read_some(std::span<std::byte> bytes, const Patience& patience = {});
  void read(std::span<std::byte> bytes, const Patience& patience = {});
  // Both parts, in one system call if it can be.
  void write(std::span<const std::byte> head, std::span<const std::byte> body,
             const Patience& patience = {});
  void write(std::span<const std::byte> bytes, const Patience& patience = {}) {
    write(bytes, {}, patience);
  }
  // The four bytes with which a listener answers a magic number. kTokenRequired is an error.
  uint32_t read_answer(const Patience& patience);

  // Calls that never block, for an event loop that watches fd().

  // 0 when it is done, and otherwise POLLIN or POLLOUT: what to wait for before the next call.
  short try_handshake();
  // Nothing if it would block, 0 if the peer has closed.
  std::optional<size_t> try_read(std::span<std::byte> bytes);
  // How much was taken. After 0, the next call must start with the same bytes.
  size_t try_write(std::span<const std::byte> head, std::span<const std::byte> body = {});
  // The same for up to kMostParts parts, none of them empty.
  static constexpr size_t kMostParts = 64;
  size_t try_gather(std::span<const std::span<const std::byte>> parts);
  // Whether try_read() may have more to give even though fd() is not readable.
  bool has_buffered_input();

  // Ends the connection in both directions, and so wakes calls that are blocked.
  void shut_down() noexcept;

 private:
  bool check_first_byte();
  void start_tls();
  std::optional<size_t> receive(std::span<std::byte> bytes, int flags);
  void await(short events, const Patience& patience) const;
  [[noreturn]] void fail_handshake(int system_error) const;
  [[noreturn]] void fail_lost(int system_error) const;

  Descriptor socket_;
  Role role_;
  Security security_;
  std::string peer_;
  std::mutex tls_mutex_;  // Never held while blocked.
  Tls tls_;
};

}  // namespace oarlock::rpc
