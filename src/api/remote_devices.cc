#include "api/remote_devices.h"

#include <algorithm>
#include <map>

#include "api/compile.h"
#include "backends/remote/remote.h"
#include "base/text.h"
#include "rpc/client.h"

namespace oarlock {
namespace {

// The elements of a string tensor are addresses in this process.
bool has_no_strings(const Operation&, std::span<const DType> inputs,
                    std::span<const DType> outputs) {
  return std::ranges::count(inputs, DType::kString) == 0 &&
         std::ranges::count(outputs, DType::kString) == 0;
}

}  // namespace

Target remote_target(const std::string& name) {
  remote::DeviceName parts = remote::DeviceName::parse(name);
  Target target = target_for(parts.device);
  parts.device = target.device;
  target.device = parts.text();
  if (!target.supports) target.supports = has_no_strings;
  return target;
}

std::shared_ptr<Device> open_remote(const std::string& name) {
  return remote::open(remote_target(name).device);
}

OpenDevice open_remote_on(const std::shared_ptr<rpc::Client>& client, const std::string& device) {
  Target target = remote_target(remote::DeviceName{client->address(), device}.text());
  auto opened = remote::open(client, remote::DeviceName::parse(target.device).device);
  return {std::move(target), std::move(opened)};
}

std::vector<std::shared_ptr<const OpenDevice>> open_remotes(const std::set<std::string>& names,
                                                            const std::string& token_file) {
  std::map<std::string, std::shared_ptr<rpc::Client>> clients;
  std::vector<std::shared_ptr<const OpenDevice>> devices;
  for (const std::string& name : names) {
    const remote::DeviceName parts = remote::DeviceName::parse(target_for(name).device);
    try {
      std::shared_ptr<rpc::Client>& client = clients[parts.server.text()];
      if (!client) {
        client = rpc::Client::connect(
            {.address = parts.server, .security = rpc::Security::from_environment(token_file)});
      }
      devices.push_back(std::make_shared<OpenDevice>(open_remote_on(client, parts.device)));
    } catch (const Error& error) {
      fail(ErrorKind::kDevice, "there is no device '{}': {}; the devices here are: {}", name,
           error.what(), join(available_devices()));
    }
  }
  return devices;
}

}  // namespace oarlock
