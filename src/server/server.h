// The device server: a listener that admits clients, and a worker process for each of them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "rpc/security.h"
#include "rpc/socket.h"

namespace oarlock::server {

struct ServerOptions {
  std::string key;
  std::optional<rpc::Address> tracker;
  std::string advertise;
  int max_clients = 32;             // With a tracker there is one at a time.
  std::optional<double> max_lease;  // In seconds.
  uint64_t max_memory = 0;          // Bytes, of one client. 0: most of the machine's.
  std::string store;                // A folder for uploads. Empty: they end with the server.
  uint64_t max_store = 0;           // Bytes. 0: by the free space.
};

// Calls `announce` once clients can connect, and returns at SIGTERM or SIGINT. It takes over the
// process: its signals, and the reaping of its children.
void serve(rpc::Listener listener, const rpc::Security& security, const ServerOptions& options,
           const std::function<void()>& announce);

// A worker is this program again, with this as its one argument. main() must then call
// run_worker().
constexpr std::string_view kWorkerArgument = "serve-worker";
[[noreturn]] void run_worker();

}  // namespace oarlock::server
