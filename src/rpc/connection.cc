#include "rpc/connection.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "base/function_ref.h"
#include "rpc/link.h"
#include "runtime/sched/fork.h"

namespace oarlock::rpc {
namespace {

using Lock = std::unique_lock<std::mutex>;

constexpr std::chrono::milliseconds kCheckInterval{50};
constexpr size_t kStagingSize = 16384;

std::string exception_text(const Buffer& body) {
  std::vector<Item> items;
  Cursor({body.host(), body.size()}).read_sequence(items);
  if (items.size() != 1 || items[0].tag != Tag::kString)
    fail(ErrorKind::kRpc, "an exception has no text");
  return std::string(items[0].as_string());
}

}  // namespace

// Its last reference never goes under the lock: what it holds may run any code when it is freed.
struct Connection::Request {
  Packet packet;
  std::span<std::byte> target;
  int64_t number = 0;
  std::optional<Reply> reply;
  OnReply on_reply;
};

class Connection::State : public std::enable_shared_from_this<State> {
 public:
  State(std::unique_ptr<Stream> stream, std::optional<double> lease_seconds)
      : stream_(std::move(stream)), lease_seconds_(lease_seconds) {
    if (!wake_) fail(ErrorKind::kRpc, "cannot connect: {}", std::strerror(errno));
    // The server began to count a little earlier.
    if (lease_seconds)
      lease_end_ = seconds_from_now(*lease_seconds - std::min(1.0, *lease_seconds / 10));
  }

  Pending send(Packet packet, std::span<std::byte> target) {
    if (is_inherited())
      fail(ErrorKind::kRpc, "the connection to {} was made before a fork: connect again", peer());
    packet.seal();
    Pending request = std::make_shared<Request>(Request{std::move(packet), target});
    ++senders_waiting_;
    const Lock lock(mutex_);
    --senders_waiting_;
    request->number = ++requests_;
    if (failure_) {
      request->reply = Reply{.error = failure_};
      return request;
    }
    bytes_sent += request->packet.size();
    pending_.push_back(request);
    flush();
    if (pending_.size() == 1) last_sign_of_life_ = Clock::now();
    if (is_driven_ && has_unsent()) eventfd_write(wake_.get(), 1);
    return request;
  }

  std::optional<Reply> wait(Request& request, const Patience& patience) {
    Lock lock(mutex_);
    while (!request.reply) {
      const Clock::time_point until = std::min(patience.deadline, Clock::now() + kCheckInterval);
      if (is_driven_) {
        changed_.wait_until(lock, until, [&] { return request.reply || !is_driven_; });
      } else {
        drive(lock, until, [&] { return request.reply.has_value(); });
      }
      if (request.reply) break;
      lock.unlock();
      if (patience.check) patience.check();
      if (patience.has_run_out()) return {};
      lock.lock();
    }
    return std::move(request.reply);
  }

  void then(const Pending& request, OnReply on_reply, bool is_abandoned) {
    const Lock lock(mutex_);
    if (is_abandoned && !request->reply) let_go_of_memory(*request);
    if (!has_courier_) std::thread([self = shared_from_this()] { self->deliver(); }).detach();
    has_courier_ = true;
    request->on_reply = std::move(on_reply);
    if (request->reply) {
      ready_.push_back(request);
      if (is_driven_) eventfd_write(wake_.get(), 1);
    } else {
      ++unattended_;
    }
    for_courier_.notify_one();
  }

  void start_heartbeats(std::function<void()> on_beat) {
    const Lock lock(mutex_);
    silence_limit_ = std::chrono::seconds(silence_seconds());
    std::thread([self = shared_from_this(), on_beat = std::move(on_beat)] {
      while (self->beat()) on_beat();
    }).detach();
  }

  void close() {
    if (is_inherited()) return;
    const Lock lock(mutex_);
    fail_all({ErrorKind::kRpc, fmt::format("the connection to {} has been closed", peer())});
  }

  const std::string& peer() const { return stream_->peer(); }

  std::atomic<uint64_t> bytes_sent = 0;
  std::atomic<uint64_t> bytes_received = 0;

 private:
  bool is_inherited() const { return generation_ != fork_generation(); }
  bool has_unsent() const { return heartbeat_ || fully_sent_ < pending_.size(); }

  void let_go_of_memory(Request& request) {
    try {
      if (!request.packet.is_sent()) request.packet.take_ownership();
      if (body_ && !request.target.empty() && body_->host() == request.target.data())
        body_ = allocate_payload(body_->size());
      request.target = {};
    } catch (...) {
      fail_all(current_error());
    }
  }

  // Moves bytes both ways, as the only reader, until `is_done` or `until`.
  void drive(Lock& lock, Clock::time_point until, FunctionRef<bool()> is_done) {
    is_driven_ = true;
    bool may_have_input = staged_ > 0 || stream_->has_buffered_input();
    while (true) {
      if (may_have_input) step();
      if (failure_ || is_done() || (may_have_input && Clock::now() >= until)) break;
      may_have_input = true;
      const bool spins_on_reads = awaits_lone_reply();
      if (!spins_on_reads || !spin_on_reads()) {
        await_socket(lock, until, !spins_on_reads);
      } else if (is_done()) {
        break;
      }
    }
    is_driven_ = false;
    changed_.notify_all();
    if (unattended_ > 0) for_courier_.notify_one();
  }

  // Only then is nobody likely to want the lock, which reading holds.
  bool awaits_lone_reply() const {
    return pending_.size() == 1 && unattended_ == 0 && !has_unsent() && !body_ &&
           senders_waiting_ == 0;
  }

  // Whether anything happened.
  bool spin_on_reads() {
    return poller_.spin([this, before = last_sign_of_life_] {
      step();
      return last_sign_of_life_ != before || failure_ || senders_waiting_ > 0;
    });
  }

  void await_socket(Lock& lock, Clock::time_point until, bool may_spin) {
    pollfd entries[] = {{stream_->fd(), POLLIN, 0}, {wake_.get(), POLLIN, 0}};
    if (has_unsent()) entries[0].events |= POLLOUT;
    lock.unlock();
    may_spin ? poller_.wait(entries, until) : sleep_on(entries, until);
    if (eventfd_t count = 0; entries[1].revents != 0) eventfd_read(wake_.get(), &count);
    lock.lock();
  }

  void step() {
    if (failure_) return;
    flush();
    try {
      receive();
      // Only now, since what has arrived may say why the server hung up.
      if (send_failure_) throw Error(*send_failure_);
      if (silence_limit_ && !pending_.empty() &&
          Clock::now() - last_sign_of_life_ > *silence_limit_) {
        fail(ErrorKind::kRpc, "{} has been silent for {} seconds: it is frozen or cut off", peer(),
             silence_limit_->count());
      }
    } catch (...) {
      fail_all(Clock::now() >= lease_end_ ? lease_error() : current_error());
    }
  }

  void flush() {
    if (send_failure_) return;
    try {
      if (heartbeat_) {
        send_some(*stream_, *heartbeat_);
        if (!heartbeat_->is_sent()) return;
        heartbeat_.reset();
      }
      for (; fully_sent_ < pending_.size(); ++fully_sent_) {
        Packet& packet = pending_[fully_sent_]->packet;
        // Later requests would fill the buffers of a frozen server too.
        if (send_some(*stream_, packet) && fully_sent_ == 0) last_sign_of_life_ = Clock::now();
        if (!packet.is_sent()) return;
      }
    } catch (const Error& error) {
      send_failure_ = error;
    }
  }

  void receive() {
    do {
      const auto room = body_ ? std::span<std::byte>(body_->host(), body_->size()).subspan(filled_)
                              : std::span<std::byte>(staging_).subspan(staged_);
      const std::optional<size_t> count = stream_->try_read(room);
      if (!count) return;
      if (*count == 0) fail(ErrorKind::kRpc, "{} closed the connection", peer());
      last_sign_of_life_ = Clock::now();
      (body_ ? filled_ : staged_) += *count;
      unstage();
    } while (!failure_ && (!pending_.empty() || stream_->has_buffered_input()));
  }

  // Leaves less than a header staged.
  void unstage() {
    Cursor cursor(ByteSpan{staging_, staged_});
    while (!failure_) {
      if (!body_ && !start_body(cursor)) break;
      const ByteSpan part = cursor.take(std::min(cursor.rest().size(), body_->size() - filled_));
      std::ranges::copy(part, body_->host() + filled_);
      filled_ += part.size();
      if (filled_ < body_->size()) break;
      finish_reply();
    }
    staged_ = cursor.rest().size();
    std::memmove(staging_, cursor.rest().data(), staged_);
  }

  bool start_body(Cursor& cursor) {
    while (cursor.rest().size() >= kLengthSize && Cursor(cursor).read<uint64_t>() == 0)
      cursor.take(kLengthSize);
    if (cursor.rest().size() < kHeaderSize) return false;
    const auto length = cursor.read<uint64_t>();
    if (length < kCodeSize || length > kLongestPacket)
      fail(ErrorKind::kRpc, "{} sent a packet that claims to have {} bytes", peer(), length);
    code_ = to_code(cursor.read<int32_t>());
    const size_t size = length - kCodeSize;
    const bool has_target = code_ == Code::kCopyAck && size > 0 && !pending_.empty() &&
                            pending_.front()->target.size() == size;
    body_ =
        has_target ? Buffer::borrow(pending_.front()->target.data(), size) : allocate_payload(size);
    filled_ = 0;
    return true;
  }

  void finish_reply() {
    Reply reply{code_, std::move(body_)};
    bytes_received += kHeaderSize + reply.body->size();
    if (code_ == Code::kException) {
      const std::string text = exception_text(*reply.body);
      if (text.starts_with(kLeaseExpiredPrefix)) {
        return fail_all(lease_error(text.substr(kLeaseExpiredPrefix.size())));
      }
      if (text.starts_with(kClosedPrefix)) {
        const std::string reason = text.substr(kClosedPrefix.size());
        return fail_all({ErrorKind::kRpc, fmt::format("{} hung up: {}", peer(), reason)});
      }
      reply.error = parse_error(text);
    }
    if (fully_sent_ == 0) fail(ErrorKind::kRpc, "{} answered before it was asked", peer());
    --fully_sent_;
    answer_oldest(std::move(reply));
  }

  void answer_oldest(Reply reply) {
    Pending request = std::move(pending_.front());
    pending_.pop_front();
    request->reply = std::move(reply);
    if (!request->on_reply) return changed_.notify_all();
    --unattended_;
    ready_.push_back(std::move(request));
    for_courier_.notify_one();
  }

  Error lease_error(std::string detail = {}) const {
    if (detail.empty()) detail = fmt::format("it was for {} seconds", lease_seconds_.value_or(0));
    return {ErrorKind::kRpc, fmt::format("the lease on {} has expired: {}", peer(), detail)};
  }

  void fail_all(const Error& error) {
    if (failure_) return;
    failure_ = error;
    stream_->shut_down();
    body_ = {};
    fully_sent_ = 0;
    while (!pending_.empty()) answer_oldest({.error = error});
    for_courier_.notify_one();
    for_heart_.notify_one();
  }

  // The courier's thread.
  void deliver() {
    Lock lock(mutex_);
    while (!ready_.empty() || !failure_) {
      if (!ready_.empty()) {
        Pending request = std::move(ready_.front());
        ready_.pop_front();
        lock.unlock();
        std::exchange(request->on_reply, nullptr)(std::move(*request->reply));
        request.reset();
        lock.lock();
      } else if (unattended_ > 0 && !is_driven_) {
        drive(lock, Clock::now() + kHeartbeatInterval, [this] { return !ready_.empty(); });
      } else {
        for_courier_.wait(lock);
      }
    }
    has_courier_ = false;
  }

  // Sleeps for an interval. False once the connection is over.
  bool beat() {
    Lock lock(mutex_);
    const int64_t requests = requests_;
    if (for_heart_.wait_for(lock, kHeartbeatInterval, [this] { return failure_.has_value(); }))
      return false;
    quiet_intervals_ = requests == requests_ ? quiet_intervals_ + 1 : 0;
    if (quiet_intervals_ >= 2 && !has_unsent()) {
      heartbeat_ = Packet::heartbeat();
      quiet_intervals_ = 0;
    }
    is_driven_ ? flush() : step();
    return !failure_;
  }

  const std::unique_ptr<Stream> stream_;
  const Descriptor wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};  // Makes the driver look again.
  const uint32_t generation_ = fork_generation();
  const std::optional<double> lease_seconds_;
  Clock::time_point lease_end_ = Clock::time_point::max();
  Poller poller_;                         // The driver's.
  std::atomic<int> senders_waiting_ = 0;  // For the lock.

  std::mutex mutex_;
  std::condition_variable changed_;  // A waiter has its reply, or may drive.
  std::condition_variable for_courier_;
  std::condition_variable for_heart_;
  std::optional<Error> failure_;
  std::optional<Error> send_failure_;
  bool is_driven_ = false;
  bool has_courier_ = false;

  int64_t requests_ = 0;
  std::deque<Pending> pending_;
  size_t fully_sent_ = 0;  // How many of them.
  size_t unattended_ = 0;  // How many have a callback.
  std::deque<Pending> ready_;

  std::optional<Packet> heartbeat_;
  int quiet_intervals_ = 0;
  std::optional<std::chrono::seconds> silence_limit_;
  Clock::time_point last_sign_of_life_;

  std::byte staging_[kStagingSize];
  size_t staged_ = 0;
  Code code_ = Code::kReturn;
  Ref<Buffer> body_;  // Of the reply that is arriving.
  size_t filled_ = 0;
};

Connection::Connection(std::unique_ptr<Stream> stream, std::optional<double> lease_seconds)
    : state_(std::make_shared<State>(std::move(stream), lease_seconds)) {}

Connection::~Connection() { close(); }

Connection::Pending Connection::send(Packet packet, std::span<std::byte> target) {
  return state_->send(std::move(packet), target);
}

std::optional<Reply> Connection::wait(const Pending& request, const Patience& patience) {
  return state_->wait(*request, patience);
}

void Connection::then(const Pending& request, OnReply on_reply) {
  state_->then(request, std::move(on_reply), false);
}

void Connection::abandon(const Pending& request, OnReply on_reply) {
  state_->then(request, std::move(on_reply), true);
}

int64_t Connection::number_of(const Pending& request) { return request->number; }

void Connection::start_heartbeats(std::function<void()> on_beat) {
  state_->start_heartbeats(std::move(on_beat));
}

void Connection::close() { state_->close(); }
const std::string& Connection::peer() const { return state_->peer(); }
uint64_t Connection::bytes_sent() const { return state_->bytes_sent; }
uint64_t Connection::bytes_received() const { return state_->bytes_received; }

}  // namespace oarlock::rpc
