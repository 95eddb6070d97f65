#include "rpc/tracker/link.h"

#include <poll.h>

namespace oarlock::rpc::tracker {
namespace {

// A summary of the largest farm that a tracker allows.
constexpr size_t kMaxReplyBytes = 256 << 20;

}  // namespace

Link::Link(Descriptor socket, const Address& address, const Security& security, Patience patience)
    : patience_(std::move(patience)),
      stream_(std::move(socket), Role::kClient, security, "the tracker at " + address.text()) {
  const Patience brief = patience_.at_most(kHandshakeSeconds);
  stream_.handshake(brief);
  // TVM's tracker hangs up unless the magic number comes alone.
  stream_.write(std::as_bytes(std::span(&kMagic, 1)), brief);
  const uint32_t answer = stream_.read_answer(brief);
  if (answer == kFull) {
    fail(ErrorKind::kRpc, "{} has all the connections that it allows", stream_.peer());
  }
  if (answer != kMagic) fail(ErrorKind::kRpc, "{} is not a tracker", address.text());
}

void Link::send(std::string_view request) {
  std::string frame;
  append_frame(frame, request);
  stream_.write(std::as_bytes(std::span(frame)), patience_.at_most(kAnswerSeconds));
}

bool Link::has_reply_by(Clock::time_point time) {
  return stream_.has_buffered_input() ||
         wait_for(stream_.fd(), POLLIN, {std::min(time, patience_.deadline), patience_.check});
}

Reply Link::receive() {
  const Patience brief = patience_.at_most(kAnswerSeconds);
  std::string message(kFrameHeaderBytes, '\0');
  stream_.read(std::as_writable_bytes(std::span(message)), brief);
  message.resize(message_size(message, kMaxReplyBytes));
  stream_.read(std::as_writable_bytes(std::span(message)), brief);
  Reply reply = parse_reply(message);
  if (const auto* refusal = std::get_if<Refusal>(&reply)) {
    fail(ErrorKind::kRpc, "{} refuses: {}", stream_.peer(), refusal->reason);
  }
  return reply;
}

}  // namespace oarlock::rpc::tracker
