// A worker's life: it waits for a client, answers that client's requests in order, and ends.
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>

#include "rpc/client.h"
#include "server/functions/functions.h"
#include "server/server.h"
#include "server/worker/calls.h"
#include "server/worker/channel.h"
#include "server/worker/system_calls.h"

namespace oarlock::server {
namespace {

using rpc::Code;
using rpc::Packet;

class Worker {
 public:
  explicit Worker(ReceivedAssignment received)
      : status_(std::move(received.status)),
        channel_(std::move(received.socket), status_),
        context_(received.assignment, is_cancelled) {
    the_worker = this;
    add_functions(context_);
    context_.functions.add("oarlock.hello", 1, [this](Arguments arguments) {
      if (arguments[0].as_int() != rpc::kExtensionVersion) {
        fail(ErrorKind::kRpc,
             "the client speaks version {} of Oarlock's functions, and the server {}: update the "
             "older one",
             arguments[0].as_int(), rpc::kExtensionVersion);
      }
      channel_.start_heartbeats();
      return Value();
    });
  }

  [[noreturn]] void run() {
    while (true) {
      const Channel::Header header = channel_.next_request();
      if (header.code == Code::kShutdown) _exit(0);
      channel_.reply(answer(header));
    }
  }

 private:
  static inline Worker* the_worker = nullptr;

  static bool is_cancelled() {
    const int64_t number = the_worker->channel_.request_number();
    return the_worker->channel_.has_later_request([number](Code code, rpc::ByteSpan body) {
      return code == Code::kCall && is_cancellation(the_worker->context_, body, number);
    });
  }

  Packet answer(const Channel::Header& header) {
    try {
      Packet reply = carry_out(header);
      if (reply.size() <= rpc::kLongestPacket) return reply;
      fail(ErrorKind::kRpc, "the result has {} MiB, but a reply can carry {} MiB",
           reply.size() >> 20, rpc::kLongestPacket >> 20);
    } catch (...) {
      return Packet::exception(rpc::format_error(error_for_client(context_)));
    }
  }

  // The call may be the one that brings its client back under the limit. Refusing it unread would
  // lose the handles that it releases.
  Ref<Buffer> allocate_body(const Channel::Header& header) const {
    try {
      return context_.allocate(header.size);
    } catch (const Error&) {
      constexpr size_t kLargestTaken = rpc::kLargeCall + HandleTable::kMost * sizeof(uint64_t);
      if (header.code != Code::kCall || header.size > kLargestTaken) throw;
      return rpc::allocate_payload(header.size);
    }
  }

  Packet carry_out(const Channel::Header& header) {
    if (header.code == Code::kCopyToRemote) return copy_in();
    if (header.code == Code::kCopyFromRemote) return copy_out();
    const Ref<Buffer> body = allocate_body(header);
    channel_.read({body->host(), body->size()});
    if (header.code == Code::kCall) return carry_out_call(context_, body);
    return carry_out_system_call(context_, header.code, {body->host(), body->size()});
  }

  // The descriptor and the count with which a copy starts.
  std::pair<rpc::WireTensor, uint64_t> read_copy() {
    constexpr size_t kBeforeRank = 16;
    constexpr size_t kWithoutSizes = 40;
    std::byte bytes[kWithoutSizes + sizeof(int64_t) * rpc::kHighestRank];
    channel_.read({bytes, kWithoutSizes});
    const size_t rank = std::min<size_t>(
        rpc::Cursor(std::span(bytes).subspan(kBeforeRank)).read<uint32_t>(), rpc::kHighestRank);
    channel_.read({bytes + kWithoutSizes, sizeof(int64_t) * rank});
    rpc::Cursor cursor(bytes);
    rpc::WireTensor tensor = cursor.read_tensor();
    return {std::move(tensor), cursor.read<uint64_t>()};
  }

  Packet copy_in() {
    const auto [tensor, size] = read_copy();
    if (size != channel_.unread())
      fail(ErrorKind::kRpc, "a copy of {} bytes comes with {}", size, channel_.unread());
    const Tensor target = context_.handles.writable(tensor.handle, tensor.offset, size);
    const bool is_on_host = !target.buffer->space();
    const Tensor landing = is_on_host ? target : Tensor{target.layout, context_.allocate(size), 0};
    channel_.read({landing.data(), size});
    if (!is_on_host) copy_bytes(landing, target);
    return empty_return();
  }

  Packet copy_out() {
    const auto [tensor, size] = read_copy();
    if (channel_.unread() != 0) fail(ErrorKind::kRpc, "a packet has bytes left over");
    const Tensor source =
        move_to(context_.handles.readable(tensor.handle, tensor.offset, size), nullptr);
    Packet packet(Code::kCopyAck);
    return std::move(packet.refer({source.data(), size}, source.buffer));
  }

  WorkerStatus status_;
  Channel channel_;
  Context context_;
};

// The buffer of one large request should serve the next, instead of being faulted in afresh.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
}

}  // namespace

void run_worker() {
  try {
    prctl(PR_SET_NAME, "oarlock-worker");
    keep_freed_memory();
    rpc::Client::forbid_connecting();
    std::optional<ReceivedAssignment> received = receive_assignment(kControlDescriptor);
    close(kControlDescriptor);
    if (!received) _exit(0);
    Worker& worker = *new Worker(std::move(*received));
    worker.run();
  } catch (...) {
    std::fprintf(stderr, "oarlock: %s\n", current_error().what());
    _exit(1);
  }
}

}  // namespace oarlock::server
