#include "server/listener/visit.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdio>

#include "rpc/link.h"

namespace oarlock::server {
namespace {

// A client that has just left may not have been reaped yet, so a full server waits this long.
constexpr double kWaitingSeconds = 1;
// Closing with input unread resets a connection, and the client might miss the last words.
constexpr double kLingeringSeconds = 3;

std::string closed(std::string_view reason) {
  return std::string(rpc::kClosedPrefix).append(reason);
}

}  // namespace

Visit::Visit(Host& host, EventLoop& loop, rpc::Descriptor socket, const rpc::Security& security)
    : host_(host),
      loop_(loop),
      uses_tls_(security.has_token()),
      stream_(std::move(socket), rpc::Role::kServer, security, "the client"),
      watch_(std::in_place, loop, stream_.fd()),
      deadline_(loop),
      supervision_(loop) {}

Visit::~Visit() {
  if (!worker_) return;
  evict(closed("it is shutting down"));
  worker_->reap(true);
  say_farewell();
  if (relay_) relay_->pump();
}

void Visit::start() {
  deadline_.after(rpc::kHandshakeSeconds, [this] { drop(); });
  read_greeting();
}

void Visit::read_greeting() {
  constexpr size_t kTextStart = 8;
  std::optional<rpc::Greeting> greeting;
  try {
    if (const short event = is_secured_ ? short{0} : stream_.try_handshake())
      return watch_->once(event, [this] { read_greeting(); });
    is_secured_ = true;
    if (!has_whole_greeting()) return watch_->once(POLLIN, [this] { read_greeting(); });
    greeting = rpc::parse_greeting(std::string_view(greeting_).substr(kTextStart));
  } catch (const Error&) {
    return drop();
  }
  if (!greeting) return refuse(rpc::kHandshakeWrongKey);
  lease_seconds_ = greeting->lease_seconds;
  stage_ = Stage::kWaiting;
  deadline_.after(kWaitingSeconds, [this] { refuse(rpc::kHandshakeBusy); });
  host_.on_greeting(*this, *greeting);
}

// Reads no further than the greeting, since what follows is the worker's.
bool Visit::has_whole_greeting() {
  while (true) {
    rpc::Cursor cursor(rpc::bytes_of(greeting_));
    size_t size = 8;
    if (greeting_.size() >= 4 && cursor.read<int32_t>() != rpc::kHandshakeMagic)
      fail(ErrorKind::kRpc, "the magic number is wrong");
    if (greeting_.size() >= 8) {
      const auto length = cursor.read<uint32_t>();
      if (length > rpc::kLongestGreeting) fail(ErrorKind::kRpc, "the greeting is too long");
      size += length;
    }
    if (greeting_.size() == size) return true;
    std::byte bytes[rpc::kLongestGreeting];
    const std::optional<size_t> count = stream_.try_read({bytes, size - greeting_.size()});
    if (!count) return false;
    if (*count == 0) fail(ErrorKind::kRpc, "the client has gone");
    greeting_ += rpc::chars_of({bytes, *count});
  }
}

void Visit::refuse(int32_t answer) {
  try {
    stream_.try_write(std::as_bytes(std::span(&answer, 1)));
  } catch (const Error&) {
    return drop();
  }
  linger();
}

void Visit::admit(std::string_view key, const Assignment& assignment,
                  std::optional<double> max_lease) {
  stage_ = Stage::kServed;
  deadline_.cancel();
  watch_.reset();  // Or every packet for the worker would wake the listener too.
  folder_ = assignment.folder;
  max_memory_ = assignment.max_memory;
  try {
    // The socket's buffer is empty, so it takes this at once.
    const std::string answer = rpc::frame_handshake(fmt::format("server:{}", key));
    stream_.write(rpc::bytes_of(answer), {.deadline = rpc::Clock::now()});
    if (uses_tls_) {
      int pair[2];
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        fail(ErrorKind::kRpc, "cannot make a socket: {}", std::strerror(errno));
      inner_ = rpc::Descriptor(pair[0]);
      relay_ = std::make_unique<TlsRelay>(loop_, stream_, rpc::Descriptor(pair[1]));
      relay_->pump();
    }
    std::filesystem::create_directories(folder_);
    worker_ = host_.assign_worker(assignment, worker_socket());
  } catch (...) {
    farewell_ = closed(current_error().what());
    return vacate();
  }
  if (max_lease && (!lease_seconds_ || *max_lease < *lease_seconds_)) lease_seconds_ = max_lease;
  if (lease_seconds_) {
    deadline_.after(*lease_seconds_, [this] {
      evict(fmt::format("{}it was for {} seconds", rpc::kLeaseExpiredPrefix, *lease_seconds_));
    });
  }
  supervise(0, 0);
}

// It counts intervals instead of time, so a machine that has stood still has no frozen workers.
void Visit::supervise(uint32_t last_pulse, int silent_intervals) {
  const std::chrono::duration<double> interval = rpc::kHeartbeatInterval;
  supervision_.after(interval.count(), [this, last_pulse, silent_intervals] {
    const uint32_t pulse = worker_->status()->pulse;
    const int silent = pulse == last_pulse ? silent_intervals + 1 : 0;
    if (silent >= rpc::silence_seconds()) return evict(closed("its worker was frozen"));
    if (worker_->resident_bytes() > max_memory_) {
      return evict(closed(fmt::format(
          "its worker passed the limit of {} MiB of memory (--max-memory-mb)", max_memory_ >> 20)));
    }
    supervise(pulse, silent);
  });
}

void Visit::evict(std::string farewell) {
  if (farewell_.empty()) farewell_ = std::move(farewell);
  worker_->kill();
}

void Visit::look_for_exit() {
  if (!worker_ || !worker_->reap()) return;
  if (const std::string fate = worker_->fate(); farewell_.empty() && !fate.empty()) {
    farewell_ = closed(fate);
    std::fprintf(stderr, "oarlock: a connection has ended: %s\n", fate.c_str());
  }
  vacate();
}

void Visit::vacate() {
  supervision_.cancel();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
  say_farewell();
  worker_.reset();
  linger();
  host_.on_vacated();
}

void Visit::say_farewell() {
  if (farewell_.empty() || (worker_ && worker_->status()->is_writing) || (uses_tls_ && !inner_))
    return;
  rpc::Packet packet = rpc::Packet::exception(farewell_);
  packet.seal();
  rpc::ByteSpan bytes;
  packet.unsent({&bytes, 1});
  send(worker_socket(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Visit::linger() {
  if (stage_ != Stage::kParting) {
    stage_ = Stage::kParting;
    deadline_.after(kLingeringSeconds, [this] { drop(); });
    shutdown(worker_socket(), SHUT_WR);
    watch_.reset();
    watch_.emplace(loop_, worker_socket());
  }
  std::byte unread[65536];
  const ssize_t count = recv(worker_socket(), unread, sizeof(unread), MSG_DONTWAIT);
  if (count > 0 || (count < 0 && errno == EAGAIN))
    return watch_->once(POLLIN, [this] { linger(); });
  if (!relay_) return drop();
  relay_->on_end = [this] { drop(); };
  relay_->pump();
}

void Visit::drop() {
  if (stage_ == Stage::kOver) return;
  stage_ = Stage::kOver;
  deadline_.cancel();
  watch_.reset();
  host_.on_over(*this);
}

}  // namespace oarlock::server
