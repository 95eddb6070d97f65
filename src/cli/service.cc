#include "cli/service.h"

#include <unistd.h>

#include <cstdio>

#include "cli/report.h"
#include "rpc/launcher.h"

namespace oarlock::cli {

ExitStatus run_service(const Options& options, std::string_view what, uint16_t default_port,
                       const Service& service) {
  const rpc::Launcher launcher(options.launcher_fd);
  bool is_announced = false;
  try {
    const rpc::Security security = rpc::Security::from_environment(options.token_file);
    rpc::Listener listener = rpc::listen_on({options.host, options.port.value_or(default_port)},
                                            security, options.insecure);
    const rpc::Address address = listener.address;
    service(std::move(listener), security, [&] {
      is_announced = true;
      if (launcher.exists()) {
        launcher.report_serving(address);
      } else if (options.json) {  // On one line, for a reader that cannot wait for the end.
        const Json report{{"address", address.text()}, {"port", address.port}, {"pid", getpid()}};
        fmt::print("{}\n", report.dump());
      } else {
        fmt::print("The {} is listening on {}\n", what, address.text());
      }
      std::fflush(stdout);
    });
  } catch (...) {
    if (is_announced || !launcher.exists()) throw;
    launcher.report_failure(current_error());
    return kFailed;
  }
  return kDone;
}

}  // namespace oarlock::cli
