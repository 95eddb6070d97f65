// Simulated servers and clients that lease through a tracker as fast as it lets them.
// Usage: lease_load HOST:PORT SERVERS CLIENTS. Each line of input is a number of leases to make,
// and is echoed when they have been made. A lease is a request, its ticket, and the server's next
// offer.
#include <sys/epoll.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <iostream>
#include <vector>

#include "base/error.h"
#include "rpc/stream.h"
#include "rpc/tracker/protocol.h"

namespace oarlock::rpc::tracker {
namespace {

constexpr int kPatienceMs = 60'000;

struct Peer {
  std::unique_ptr<Stream> stream;
  std::string input;
  uint64_t offers = 0;

  void send(std::string_view message) const {
    std::string frame;
    append_frame(frame, message);
    stream->write(std::as_bytes(std::span(frame)));
  }
};

class Load {
 public:
  Load(const Address& tracker, size_t servers, size_t clients)
      : servers_(servers), peers_(servers + clients) {
    raise_descriptor_limit();
    for (size_t index = 0; index < peers_.size(); ++index) {
      auto& stream = peers_[index].stream = Stream::connect(tracker, "tracker", {}, {});
      stream->write(std::as_bytes(std::span(&kMagic, 1)));
      OARLOCK_ASSERT(stream->read_answer({}) == kMagic);
      epoll_event event{EPOLLIN, {.u64 = index}};
      OARLOCK_ASSERT(epoll_ctl(poller_.get(), EPOLL_CTL_ADD, stream->fd(), &event) == 0);
    }
    for (size_t server = 0; server < servers; ++server) {
      ask(server, register_request("board", address_of(server), 3600));
    }
    settle();
    for (size_t server = 0; server < servers; ++server) offer(server);
    settle();
  }

  void lease(int64_t count) {
    to_request_ = count;
    for (size_t client = servers_; client < peers_.size(); ++client) request(client);
    settle();
  }

 private:
  // Nothing dials it, so the port is free to say which server a ticket is from.
  static Address address_of(size_t server) { return {"", static_cast<uint16_t>(server + 1)}; }

  // It skips the work of parsing JSON, so as to be quicker than any tracker.
  static size_t server_of(std::string_view ticket) {
    const size_t start = ticket.find_first_not_of(", ", ticket.find("\",") + 1);
    size_t port = 0;
    std::from_chars(ticket.substr(start).data(), ticket.data() + ticket.size(), port);
    return port - 1;
  }

  void ask(size_t peer, std::string_view message) {
    peers_[peer].send(message);
    ++unanswered_;
  }

  void offer(size_t server) {
    OARLOCK_ASSERT(server < servers_);
    const std::string match_key = fmt::format("board:{}.{}", server, ++peers_[server].offers);
    ask(server, put_request({"board", {address_of(server), match_key}}));
  }

  void request(size_t client) {
    if (to_request_-- > 0) ask(client, want_);
  }

  void settle() {
    std::array<epoll_event, 256> events{};
    while (unanswered_ > 0) {
      const int count = epoll_wait(poller_.get(), events.data(), events.size(), kPatienceMs);
      if (count <= 0) fail(ErrorKind::kRpc, "the tracker does not answer");
      for (int i = 0; i < count; ++i) receive(events[i].data.u64);
    }
  }

  void receive(size_t index) {
    std::string& input = peers_[index].input;
    char bytes[1024];
    const size_t count = peers_[index].stream->read_some(std::as_writable_bytes(std::span(bytes)));
    if (count == 0) fail(ErrorKind::kRpc, "the tracker hung up");
    input.append(bytes, count);
    while (input.size() >= kFrameHeaderBytes) {
      const size_t size = message_size(input, sizeof bytes);
      if (input.size() < kFrameHeaderBytes + size) return;
      const std::string_view reply = std::string_view(input).substr(kFrameHeaderBytes, size);
      --unanswered_;
      if (index < servers_) {
        OARLOCK_ASSERT(reply == kDoneReply);
      } else {
        offer(server_of(reply));
        request(index);
      }
      input.erase(0, kFrameHeaderBytes + size);
    }
  }

  const std::string want_ = want_request({"board"});
  const Descriptor poller_{epoll_create1(EPOLL_CLOEXEC)};
  const size_t servers_;
  std::vector<Peer> peers_;  // The servers first.
  int64_t to_request_ = 0;
  int64_t unanswered_ = 0;
};

}  // namespace
}  // namespace oarlock::rpc::tracker

int main(int argc, char** argv) try {
  using namespace oarlock;
  if (argc != 4) fail(ErrorKind::kInput, "usage: lease_load HOST:PORT SERVERS CLIENTS");
  rpc::tracker::Load load(rpc::Address::parse(argv[1]), std::stoul(argv[2]), std::stoul(argv[3]));
  for (int64_t count = 0; std::cin >> count;) {
    load.lease(count);
    std::cout << count << '\n' << std::flush;
  }
  return 0;
} catch (...) {
  std::fprintf(stderr, "lease_load: %s\n", oarlock::current_error().what());
  return 1;
}
