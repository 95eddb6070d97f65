// A worker's end of its connection. For one thread, beside which it runs one for heartbeats.
//
// When the client leaves, falls silent or breaks the framing, the process ends there and then. The
// kernel and the listener free all that it held.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/function_ref.h"
#include "rpc/link.h"
#include "server/assignment.h"

namespace oarlock::server {

class Channel {
 public:
  struct Header {
    rpc::Code code;
    size_t size;  // Of the body.
  };

  // It must never be destroyed.
  Channel(rpc::Descriptor socket, const WorkerStatus& status);

  // Waits for a request, whose body must then be read or skipped, and which must be answered.
  Header next_request();
  void read(std::span<std::byte> bytes);
  // What is left of the body.
  size_t unread() const { return unread_; }
  void reply(rpc::Packet packet);

  // Of the present request, counted from 1.
  int64_t request_number() const { return static_cast<int64_t>((activity_ + 1) / 2); }
  // Reads ahead without blocking, and says whether a later request `matches`.
  bool has_later_request(FunctionRef<bool(rpc::Code, rpc::ByteSpan body)> matches);

  // From now on heartbeats are sent while a request is under way, and expected at all times.
  void start_heartbeats() { has_heartbeats_ = true; }

  [[noreturn]] void hang_up(std::string_view reason);

 private:
  rpc::ByteSpan staged() const { return std::span(staging_).subspan(begin_, end_ - begin_); }
  size_t try_read(std::span<std::byte> bytes);
  bool try_stage();
  void stage(size_t size, bool may_idle);
  void await(short event);
  void check_silence();
  void send(rpc::Packet& packet);
  [[noreturn]] void beat();

  rpc::Stream stream_;
  const WorkerStatus& status_;
  const std::chrono::seconds silence_limit_;
  rpc::Poller poller_;
  rpc::Clock::time_point last_progress_ = rpc::Clock::now();

  std::vector<std::byte> staging_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t unread_ = 0;

  std::mutex write_mutex_;
  std::atomic<uint64_t> activity_ = 0;  // Odd while a request is under way.
  std::atomic<bool> has_heartbeats_ = false;
};

}  // namespace oarlock::server
