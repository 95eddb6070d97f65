#include "cli/service.h"
#include "server/server.h"

namespace oarlock::cli {

ExitStatus serve_command(const Options& options) {
  constexpr uint16_t kDefaultPort = 9090;
  const auto serve = [&](rpc::Listener listener, const rpc::Security& security,
                         const std::function<void()>& announce) {
    server::ServerOptions settings{.key = options.key,
                                   .advertise = options.advertise,
                                   .max_lease = options.lease,
                                   .max_memory = uint64_t{options.max_memory_mb} << 20,
                                   .store = options.store,
                                   .max_store = uint64_t{options.max_store_mb} << 20};
    if (!options.tracker.empty()) settings.tracker = rpc::Address::parse(options.tracker);
    if (options.max_clients) settings.max_clients = *options.max_clients;
    server::serve(std::move(listener), security, settings, announce);
  };
  return run_service(options, "server", kDefaultPort, serve);
}

}  // namespace oarlock::cli
