// The client's end of a connection: requests go out in order, without waiting for each other, and
// replies are matched to them. Thread-safe. Once it has failed, every request fails the same way.
//
// Whoever waits for a reply reads the socket, so a lone call involves no other thread. Replies that
// nobody waits for are read by a thread of the connection, which also runs all the callbacks.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rpc/stream.h"
#include "rpc/wire.h"

namespace oarlock::rpc {

struct Reply {
  Code code = Code::kReturn;
  Ref<Buffer> body;
  std::optional<Error> error;  // An Exception, or the connection's failure.
};

class Connection {
 public:
  struct Request;
  using Pending = std::shared_ptr<Request>;
  // Called once, in the order of the requests. It must not throw, and may make calls of its own.
  using OnReply = std::function<void(Reply)>;

  // After the handshake. `lease_seconds` is only for wording errors.
  Connection(std::unique_ptr<Stream> stream, std::optional<double> lease_seconds);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Never blocks. The request must then go to wait(), until that gives its reply, or else to then()
  // or abandon(). A CopyAck of the size of `target` is read straight into it.
  Pending send(Packet packet, std::span<std::byte> target = {});
  // Nothing if the deadline came first.
  std::optional<Reply> wait(const Pending& request, const Patience& patience);
  void then(const Pending& request, OnReply on_reply);
  // As then(), but the memory that the request was given may go as soon as this returns.
  void abandon(const Pending& request, OnReply on_reply);
  // The requests of a connection are counted from 1.
  static int64_t number_of(const Pending& request);

  // From now on heartbeats are sent and expected. `on_beat` is called about once a second.
  void start_heartbeats(std::function<void()> on_beat);

  // Fails what is pending, and does not wait for callbacks.
  void close();

  // "the server at HOST:PORT".
  const std::string& peer() const;
  // Both leave heartbeats out.
  uint64_t bytes_sent() const;
  uint64_t bytes_received() const;

 private:
  class State;
  std::shared_ptr<State> state_;  // Shared with its threads, which end soon after close().
};

}  // namespace oarlock::rpc
