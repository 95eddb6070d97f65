// CallFunc: from a packet's arguments to values, and from the result to a packet.
#pragma once

#include "server/worker/context.h"

namespace oarlock::server {

// What the handles of `oarlock.call` and `oarlock.cancel` stand for, which work on packets.
struct Builtin final : Object {
  explicit Builtin(std::string_view name) : name(name) {}

  std::string_view name;
};

// Gives the reply.
rpc::Packet carry_out_call(Context& context, const Ref<Buffer>& body);

// Whether `body` is that of a call which cancels the request of that number.
bool is_cancellation(const Context& context, rpc::ByteSpan body, int64_t number);

}  // namespace oarlock::server
