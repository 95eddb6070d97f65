#include "api/compile.h"
#include "api/gpu_devices.h"
#include "api/machine.h"
#include "cli/commands.h"
#include "cli/report.h"

namespace oarlock::cli {

ExitStatus devices_command(const Options& options) {
  Json devices = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const std::string& name : available_devices()) {
    const std::string description = name == "cpu" ? default_isa_name() : describe_gpu(name);
    devices.push_back({{"name", name}, {"description", description}});
    rows.push_back({name, description});
  }
  Json absent = Json::object();
  for (const auto& [backend, reason] : absent_gpu_backends()) {
    absent[backend] = reason;
    rows.push_back({fmt::format("({})", backend), reason});
  }
  if (options.json) {
    print_json({{"devices", std::move(devices)}, {"absent", std::move(absent)}});
  } else {
    print_rows(rows);
  }
  return kDone;
}

}  // namespace oarlock::cli
