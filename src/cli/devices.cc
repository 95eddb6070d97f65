#include "api/compile.h"
#include "api/machine.h"
#include "cli/commands.h"
#include "cli/report.h"

namespace oarlock::cli {

ExitStatus devices_command(const Options& options) {
  Json devices = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const std::string& name : available_devices()) {
    const std::string description = name == "cpu" ? default_isa_name() : "";
    devices.push_back({{"name", name}, {"description", description}});
    rows.push_back({name, description});
  }
  if (options.json) {
    print_json({{"devices", std::move(devices)}});
  } else {
    print_rows(rows);
  }
  return kDone;
}

}  // namespace oarlock::cli
