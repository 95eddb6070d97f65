#include "server/worker/channel.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

namespace oarlock::server {
namespace {

using rpc::Clock;

constexpr size_t kStagingSize = 16384;
constexpr size_t kFurthestLookAhead = size_t{256} << 20;
constexpr int kClientSilenceFactor = 3;

[[noreturn]] void leave() { _exit(0); }

bool is_ready(int socket, short event) {
  pollfd entry{socket, event, 0};
  return poll(&entry, 1, 0) > 0;
}

}  // namespace

Channel::Channel(rpc::Descriptor socket, const WorkerStatus& status)
    : stream_(std::move(socket), rpc::Role::kServer, {}, "the client"),
      status_(status),
      silence_limit_(kClientSilenceFactor * rpc::silence_seconds()),
      staging_(kStagingSize) {
  std::thread([this] { beat(); }).detach();
}

size_t Channel::try_read(std::span<std::byte> bytes) {
  try {
    const std::optional<size_t> count = stream_.try_read(bytes);
    if (!count) return 0;
    if (*count == 0) leave();
    last_progress_ = Clock::now();
    return *count;
  } catch (const Error&) {
    leave();
  }
}

bool Channel::try_stage() {
  if (begin_ > 0 && (begin_ == end_ || end_ == staging_.size())) {
    std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  if (end_ == 0 && staging_.size() > kStagingSize) staging_ = std::vector<std::byte>(kStagingSize);
  if (end_ == staging_.size()) staging_.resize(2 * staging_.size());
  const size_t count = try_read(std::span(staging_).subspan(end_));
  end_ += count;
  return count > 0;
}

void Channel::stage(size_t size, bool may_idle) {
  while (staged().size() < size) {
    if (poller_.spin([this] { return try_stage(); })) continue;
    const bool is_endless = may_idle && staged().empty() && !has_heartbeats_;
    pollfd entry{stream_.fd(), POLLIN, 0};
    rpc::sleep_on({&entry, 1},
                  is_endless ? Clock::time_point::max() : last_progress_ + silence_limit_);
    if (!try_stage() && !is_endless) check_silence();
  }
}

void Channel::await(short event) {
  pollfd entry{stream_.fd(), event, 0};
  poller_.wait({&entry, 1}, last_progress_ + silence_limit_);
}

void Channel::check_silence() {
  if (Clock::now() - last_progress_ < silence_limit_) return;
  hang_up(fmt::format("the client was silent for {} seconds", silence_limit_.count()));
}

Channel::Header Channel::next_request() {
  uint64_t length = 0;
  while (length == 0) {
    stage(rpc::kLengthSize, activity_ > 0);
    length = rpc::Cursor(staged()).read<uint64_t>();
    begin_ += rpc::kLengthSize;
  }
  if (length < rpc::kCodeSize || length > rpc::kLongestPacket) {
    hang_up(fmt::format("a packet claims to have {} bytes, but the limit is {} MiB", length,
                        rpc::kLongestPacket >> 20));
  }
  ++activity_;
  stage(rpc::kCodeSize, false);
  const auto code = rpc::Cursor(staged()).read<int32_t>();
  begin_ += rpc::kCodeSize;
  unread_ = length - rpc::kCodeSize;
  try {
    return {rpc::to_code(code), unread_};
  } catch (const Error& error) {
    hang_up(error.what());
  }
}

void Channel::read(std::span<std::byte> bytes) {
  if (bytes.size() > unread_) fail(ErrorKind::kRpc, "a packet is cut off");
  unread_ -= bytes.size();
  const size_t ready = std::min(bytes.size(), staged().size());
  std::ranges::copy(staged().first(ready), bytes.begin());
  begin_ += ready;
  for (bytes = bytes.subspan(ready); !bytes.empty();) {
    const size_t count = try_read(bytes);
    bytes = bytes.subspan(count);
    if (count > 0) continue;
    check_silence();
    await(POLLIN);
  }
}

void Channel::reply(rpc::Packet packet) {
  while (unread_ > 0) {
    std::byte skipped[kStagingSize];
    read({skipped, std::min(unread_, sizeof(skipped))});
  }
  const std::lock_guard lock(write_mutex_);
  send(packet);
  ++activity_;
}

void Channel::send(rpc::Packet& packet) {
  packet.seal();
  // A lone short reply is taken whole. Were it marked, a worker that is killed as the client wakes
  // up would seem to be within it, and the client would not be told why.
  constexpr size_t kShortReply = 1024;
  status_->is_writing = packet.size() > kShortReply || !staged().empty();
  try {
    last_progress_ = Clock::now();
    while (true) {
      if (rpc::send_some(stream_, packet)) last_progress_ = Clock::now();
      if (packet.is_sent()) break;
      status_->is_writing = true;
      if (Clock::now() - last_progress_ >= silence_limit_) leave();
      await(POLLOUT);
    }
  } catch (const Error&) {
    leave();
  }
  status_->is_writing = false;
}

bool Channel::has_later_request(FunctionRef<bool(rpc::Code, rpc::ByteSpan)> matches) {
  while (staged().size() < kFurthestLookAhead && try_stage()) {
  }
  if (has_heartbeats_ && staged().size() < kFurthestLookAhead) check_silence();
  for (rpc::Cursor cursor(staged()); cursor.rest().size() >= rpc::kLengthSize;) {
    const auto length = cursor.read<uint64_t>();
    if (length > cursor.rest().size()) break;
    rpc::Cursor packet(cursor.take(length));
    if (length < rpc::kCodeSize) continue;
    const auto code = static_cast<rpc::Code>(packet.read<int32_t>());
    if (matches(code, packet.rest())) return true;
  }
  return false;
}

void Channel::hang_up(std::string_view reason) {
  rpc::Packet packet = rpc::Packet::exception(std::string(rpc::kClosedPrefix).append(reason));
  write_mutex_.lock();
  if (is_ready(stream_.fd(), POLLOUT)) send(packet);
  leave();
}

void Channel::beat() {
  constexpr std::byte kHeartbeat[rpc::kLengthSize] = {};
  for (uint64_t before = 0;; before = activity_) {
    ++status_->pulse;
    std::this_thread::sleep_for(rpc::kHeartbeatInterval);
    if (activity_ != before || before % 2 == 0) continue;
    // The request has taken a whole interval, and might take for ever.
    if (is_ready(stream_.fd(), POLLRDHUP)) leave();
    const std::unique_lock lock(write_mutex_, std::try_to_lock);
    if (!has_heartbeats_ || !lock || !is_ready(stream_.fd(), POLLOUT)) continue;
    try {
      stream_.write(kHeartbeat);
    } catch (const Error&) {
      leave();
    }
  }
}

}  // namespace oarlock::server
