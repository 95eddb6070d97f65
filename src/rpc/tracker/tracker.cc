#include "rpc/tracker/tracker.h"

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/error.h"

namespace oarlock::rpc::tracker {
namespace {

using Watcher = asio::posix::stream_descriptor;

// Connections beyond the limit that are let in, only to be told so.
constexpr size_t kRefusalsAtOnce = 32;
constexpr size_t kSpareDescriptors = 32;
// No more requests are read from a peer while this much of its replies is unsent.
constexpr size_t kBacklogBytes = 64 << 10;
constexpr int kPeersPerTurn = 256;
constexpr size_t kReadBytes = 16 << 10;
constexpr std::chrono::milliseconds kAcceptPause(100);

// Lets go of a buffer that a large message has left behind.
void consume(std::string& buffer, size_t bytes) {
  buffer.erase(0, bytes);
  if (buffer.empty() && buffer.capacity() > 1024) buffer.shrink_to_fit();
}

struct Connection {
  enum class Stage : uint8_t { kHandshake, kMagic, kOpen, kClosed };

  Connection(asio::io_context& context, PeerId id, Descriptor socket, const Security& security)
      : id(id),
        host(peer_address(socket.get()).host),
        stream(std::move(socket), Role::kServer, security, "a peer"),
        timer(context) {}

  PeerId id;
  std::string host;
  Stream stream;
  asio::steady_timer timer;
  Stage stage = Stage::kHandshake;
  bool is_over_limit = false;
  short awaited = 0;  // POLLIN or POLLOUT.
  std::string input;
  std::string output;

  Record record;
  bool is_server = false;
  std::optional<double> heartbeat;

  // It is dropped at the earlier of these.
  Clock::time_point speak_by = Clock::time_point::max();
  Clock::time_point listen_by = Clock::time_point::max();
  Clock::time_point timer_due = Clock::time_point::max();
};

using Stage = Connection::Stage;
// Whatever is at work on a connection holds it, since that work may close it.
using ConnectionPtr = std::shared_ptr<Connection>;

}  // namespace

class Tracker::Loop {
 public:
  Loop(Listener listener, Security security, const Limits& limits)
      : limits_(limits),
        security_(std::move(security)),
        matchmaker_(limits.queues),
        listener_(context_, listener.socket.release()),
        poller_(context_, epoll_create1(EPOLL_CLOEXEC)) {
    constexpr size_t kReserved = kRefusalsAtOnce + kSpareDescriptors;
    const size_t descriptors = std::max(raise_descriptor_limit(), kReserved + 1);
    limits_.connections = std::min(limits_.connections, descriptors - kReserved);
    await_connections();
    await_peers();
  }

  void stop_on_signals() {
    signals_.emplace(context_, SIGINT, SIGTERM);
    signals_->async_wait([this](const asio::error_code&, int) { stop(); });
  }
  void run() { context_.run(); }
  void stop() { context_.stop(); }

 private:
  void await_connections() {
    listener_.async_wait(Watcher::wait_read, [this](const asio::error_code&) { accept(); });
  }

  void accept() {
    while (Descriptor socket = accept_from(listener_.native_handle())) {
      if (connections_.size() < limits_.connections + kRefusalsAtOnce) admit(std::move(socket));
    }
    if (errno == EAGAIN) return await_connections();
    // The system is short of something, and the listener would be ready again at once.
    pause_.expires_after(kAcceptPause);
    pause_.async_wait([this](const asio::error_code&) { accept(); });
  }

  void admit(Descriptor socket) {
    const auto peer =
        std::make_shared<Connection>(context_, next_id_++, std::move(socket), security_);
    peer->is_over_limit = connections_.size() >= limits_.connections;
    peer->speak_by = seconds_from_now(limits_.handshake_seconds);
    connections_.emplace(peer->id, peer);
    advance(peer);
  }

  void close(Connection& peer) {
    peer.stage = Stage::kClosed;
    epoll_ctl(poller_.native_handle(), EPOLL_CTL_DEL, peer.stream.fd(), nullptr);
    peer.timer.cancel();
    matchmaker_.remove(peer.id);
    connections_.erase(peer.id);
  }

  // Whatever goes wrong costs that one connection. Like TVM's tracker, this gives no reply then.
  template <class Step>
  void guarded(const ConnectionPtr& peer, const Step& step) {
    if (peer->stage == Stage::kClosed) return;
    try {
      step();
      watch_deadlines(peer);
    } catch (const std::exception&) {
      close(*peer);
    }
  }

  // Does all that can be done for a connection without waiting.
  void advance(const ConnectionPtr& peer) {
    guarded(peer, [&] {
      if (peer->stage == Stage::kHandshake) {
        if (const short events = peer->stream.try_handshake()) return await(peer, events);
        peer->stage = Stage::kMagic;
      }
      // One read for each turn, so that a talkative peer cannot starve the others.
      for (bool may_read = true;;) {
        const bool has_backlog = answer_requests(*peer);
        if (!flush(peer)) return;
        if (peer->is_over_limit && peer->stage == Stage::kOpen) return close(*peer);
        if (has_backlog) continue;
        if (!may_read || !read(*peer)) return await(peer, POLLIN);
        may_read = peer->stream.has_buffered_input();
      }
    });
  }

  void await(const ConnectionPtr& peer, short events) {
    if (peer->awaited == events) return;
    const int change = std::exchange(peer->awaited, events) == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    epoll_event event{events == POLLIN ? EPOLLIN : EPOLLOUT, {.u64 = peer->id}};
    if (epoll_ctl(poller_.native_handle(), change, peer->stream.fd(), &event) != 0) {
      fail(ErrorKind::kRpc, "cannot watch a connection: {}", std::strerror(errno));
    }
  }

  // Asio watches one set of all the connections. Waiting on each would cost a system call and a
  // handler for every message.
  void await_peers() {
    poller_.async_wait(Watcher::wait_read, [this](const asio::error_code&) {
      std::array<epoll_event, kPeersPerTurn> events;
      const int count = epoll_wait(poller_.native_handle(), events.data(), kPeersPerTurn, 0);
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        const auto found = connections_.find(PeerId{event.data.u64});
        if (found != connections_.end()) advance(ConnectionPtr(found->second));
      }
      await_peers();
    });
  }

  // A deadline that moves away, as it does with every heartbeat, leaves the timer alone.
  void watch_deadlines(const ConnectionPtr& peer) {
    const Clock::time_point due = std::min(peer->speak_by, peer->listen_by);
    if (peer->stage == Stage::kClosed || due >= peer->timer_due) return;
    peer->timer_due = due;
    peer->timer.expires_at(due);
    peer->timer.async_wait([this, peer](const asio::error_code& error) {
      if (error) return;
      peer->timer_due = Clock::time_point::max();
      // If it was this process that stood still, what the peer has said meanwhile counts.
      advance(peer);
      guarded(peer, [&] {
        if (Clock::now() >= std::min(peer->speak_by, peer->listen_by)) close(*peer);
      });
    });
  }

  static bool read(Connection& peer) {
    char bytes[kReadBytes];
    const auto count = peer.stream.try_read(std::as_writable_bytes(std::span(bytes)));
    if (!count) return false;
    if (*count == 0) fail(ErrorKind::kRpc, "the peer has left");
    peer.input.append(bytes, *count);
    return true;
  }

  // Whether all the output has gone.
  bool flush(const ConnectionPtr& peer) {
    const auto bytes = std::as_bytes(std::span(peer->output));
    size_t sent = 0;
    while (const size_t count = peer->stream.try_write(bytes.subspan(sent))) sent += count;
    consume(peer->output, sent);
    if (peer->output.empty()) {
      peer->listen_by = Clock::time_point::max();
      return true;
    }
    peer->listen_by = std::min(peer->listen_by, seconds_from_now(limits_.reply_seconds));
    await(peer, POLLOUT);
    return false;
  }

  // Whether it stopped for the backlog of replies, and not for want of a whole request.
  bool answer_requests(Connection& peer) {
    std::string_view input = peer.input;
    if (peer.stage == Stage::kMagic) {
      if (input.size() < sizeof kMagic) return false;
      greet(peer);
      if (peer.is_over_limit) return false;
      input.remove_prefix(sizeof kMagic);
    }
    while (input.size() >= kFrameHeaderBytes && peer.output.size() < kBacklogBytes) {
      const size_t size = message_size(input, kMaxRequestBytes);
      if (input.size() < kFrameHeaderBytes + size) break;
      Request request = parse_request(input.substr(kFrameHeaderBytes, size), peer.host);
      input.remove_prefix(kFrameHeaderBytes + size);
      try {
        std::visit([&](auto& alternative) { answer(peer, std::move(alternative)); }, request);
      } catch (const Error& refusal) {
        append_frame(peer.output, refusal_reply(refusal.what()));
      }
      if (peer.heartbeat) peer.speak_by = seconds_from_now(*peer.heartbeat);
    }
    consume(peer.input, peer.input.size() - input.size());
    return peer.output.size() >= kBacklogBytes;
  }

  static void greet(Connection& peer) {
    if (std::memcmp(peer.input.data(), &kMagic, sizeof kMagic) != 0) {
      fail(ErrorKind::kRpc, "the peer does not want a tracker");
    }
    const uint32_t answer = peer.is_over_limit ? kFull : kMagic;
    peer.output.append(reinterpret_cast<const char*>(&answer), sizeof answer);
    peer.stage = Stage::kOpen;
    peer.speak_by = Clock::time_point::max();
  }

  static void answer(Connection& peer, Ping) { append_frame(peer.output, kDoneReply); }

  // There is no stop key: only whoever started a tracker can end it.
  static void answer(Connection& peer, Stop) { append_frame(peer.output, kFailedReply); }

  void answer(Connection& peer, Put put) {
    if (put.ticket.address.host.empty()) put.ticket.address.host = peer.host;
    const std::optional<Match> match = matchmaker_.offer(peer.id, put.key, std::move(put.ticket));
    append_frame(peer.output, kDoneReply);
    if (!match) return;
    const ConnectionPtr client = connections_.at(match->client);
    append_frame(client->output, ticket_reply(match->ticket));
    if (client.get() != &peer) guarded(client, [&] { flush(client); });
  }

  void answer(Connection& peer, const Want& want) {
    if (const auto match = matchmaker_.request(peer.id, want.key, want.priority)) {
      append_frame(peer.output, ticket_reply(match->ticket));
    }
  }

  void answer(Connection& peer, UpdateInfo info) const {
    info.members.insert(peer.record.begin(), peer.record.end());
    size_t bytes = 0;
    for (const auto& [name, value] : info.members) bytes += name.size() + value.size();
    if (bytes > limits_.record_bytes) {
      fail(ErrorKind::kRpc, "a connection's record has at most {} bytes", limits_.record_bytes);
    }
    peer.record = std::move(info.members);
    peer.is_server = info.is_server.value_or(peer.is_server);
    if (info.heartbeat) peer.heartbeat = info.heartbeat;
    append_frame(peer.output, kDoneReply);
  }

  void answer(Connection& peer, GetSummary) const {
    std::vector<const Record*> servers;
    for (const auto& [id, connection] : connections_) {
      if (connection->is_server) servers.push_back(&connection->record);
    }
    append_frame(peer.output, summary_reply(matchmaker_.summary(), servers));
  }

  void answer(Connection& peer, GetPendingKeys) const {
    append_frame(peer.output, pending_keys_reply(matchmaker_.pending_keys(peer.id)));
  }

  Limits limits_;
  Security security_;
  Matchmaker matchmaker_;
  asio::io_context context_{1};
  Watcher listener_;
  Watcher poller_;
  asio::steady_timer pause_{context_};
  std::optional<asio::signal_set> signals_;
  std::map<PeerId, ConnectionPtr> connections_;
  PeerId next_id_ = 0;
};

Tracker::Tracker(Listener listener, Security security, const Limits& limits)
    : loop_(std::make_unique<Loop>(std::move(listener), std::move(security), limits)) {}

Tracker::~Tracker() = default;

void Tracker::stop_on_signals() { loop_->stop_on_signals(); }
void Tracker::run() { loop_->run(); }
void Tracker::stop() { loop_->stop(); }

}  // namespace oarlock::rpc::tracker
