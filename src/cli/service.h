// What `serve` and `tracker` share: listening, and saying so.
#pragma once

#include <functional>
#include <string_view>

#include "cli/commands.h"
#include "rpc/security.h"
#include "rpc/socket.h"

namespace oarlock::cli {

// Sets up, calls `announce`, and serves until SIGTERM or SIGINT.
using Service = std::function<void(rpc::Listener listener, const rpc::Security& security,
                                   const std::function<void()>& announce)>;

// The address, or an error before it, goes to the launcher if there is one, and otherwise to the
// terminal. `what` is "server" or "tracker".
ExitStatus run_service(const Options& options, std::string_view what, uint16_t default_port,
                       const Service& service);

}  // namespace oarlock::cli
