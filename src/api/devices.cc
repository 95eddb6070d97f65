#include "api/devices.h"

#include "api/compile.h"
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/text.h"
#include "runtime/device/host_device.h"

namespace oarlock {
namespace {

constexpr std::string_view kReference = "reference";

cpu::Isa isa_of(const std::string& device) {
  if (device == "cpu") return cpu::default_isa();
  for (const cpu::Isa isa : cpu::available_isas()) {
    if (device == fmt::format("cpu/{}", name_of(isa))) return isa;
  }
  fail(ErrorKind::kDevice, "there is no device '{}'; the devices here are: {}", device,
       join(available_devices()));
}

}  // namespace

std::vector<std::string> available_devices() { return {"cpu"}; }

Target target_for(const std::string& device) {
  if (device == kReference) return {device, reference::evaluate, false};
  isa_of(device);
  return {"cpu", reference::evaluate, true};
}

std::shared_ptr<Device> open_device(const std::string& device) {
  if (device == kReference) return std::make_shared<HostDevice>(device, reference::create_kernel);
  return std::make_shared<HostDevice>("cpu", [isa = isa_of(device)](const KernelRequest& request) {
    std::unique_ptr<Kernel> kernel = cpu::create_kernel(request, isa);
    return kernel ? std::move(kernel) : reference::create_kernel(request);
  });
}

}  // namespace oarlock
