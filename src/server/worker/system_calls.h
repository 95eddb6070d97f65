// The requests other than CallFunc and the two copies: names, handles, devices and their memory.
#pragma once

#include "server/worker/context.h"

namespace oarlock::server {

// Gives the reply.
rpc::Packet carry_out_system_call(Context& context, rpc::Code code, rpc::ByteSpan body);

// A Return of None.
rpc::Packet empty_return();

}  // namespace oarlock::server
