#include "api/devices.h"

#include <algorithm>

#include "api/compile.h"
#include "api/gpu_devices.h"
#include "api/remote_devices.h"
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/text.h"
#include "runtime/device/host_device.h"

namespace oarlock {
namespace {

// Its functions throw a device error that only says why.
struct Backend {
  std::string_view prefix;  // Of the names of its devices.
  bool is_host;
  Target (*target)(const std::string& name);
  std::shared_ptr<Device> (*open)(const std::string& name);
  std::vector<std::string> (*list)();  // Those present. Null if they are not listed.
};

cpu::Isa isa_of(const std::string& name) {
  if (name == "cpu") return cpu::default_isa();
  for (const cpu::Isa isa : cpu::available_isas()) {
    if (name == fmt::format("cpu/{}", name_of(isa))) return isa;
  }
  fail(ErrorKind::kDevice, "the CPU is named 'cpu'");
}

Target cpu_target(const std::string& name) {
  isa_of(name);
  return {"cpu", reference::evaluate, true};
}

std::shared_ptr<Device> open_cpu(const std::string& name) {
  return std::make_shared<HostDevice>("cpu", [isa = isa_of(name)](const KernelRequest& request) {
    std::unique_ptr<Kernel> kernel = cpu::create_kernel(request, isa);
    return kernel ? std::move(kernel) : reference::create_kernel(request);
  });
}

std::vector<std::string> list_cpu() { return {"cpu"}; }

Target reference_target(const std::string& name) {
  if (name != "reference") fail(ErrorKind::kDevice, "the plain kernels are named 'reference'");
  return {name, reference::evaluate, false};
}

std::shared_ptr<Device> open_reference(const std::string& name) {
  return std::make_shared<HostDevice>(reference_target(name).device, reference::create_kernel);
}

constexpr Backend kBackends[] = {
    {"cpu", true, cpu_target, open_cpu, list_cpu},
    {"reference", true, reference_target, open_reference, nullptr},
    {"opencl", false, gpu_target, open_gpu, list_opencl},
    {"cuda", false, gpu_target, open_gpu, list_cuda},
    {"rpc:", false, remote_target, open_remote, nullptr},
};

const Backend* find_backend(const std::string& name) {
  const auto* found = std::ranges::find_if(
      kBackends, [&](const Backend& backend) { return name.starts_with(backend.prefix); });
  return found == std::end(kBackends) ? nullptr : found;
}

template <class Result>
Result ask_backend(const std::string& name, Result (*Backend::*function)(const std::string&)) {
  std::string reason;
  try {
    if (const Backend* backend = find_backend(name)) return (backend->*function)(name);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDevice) throw;
    reason = fmt::format(": {}", error.what());
  }
  fail(ErrorKind::kDevice, "there is no device '{}'{}; the devices here are: {}", name, reason,
       join(available_devices()));
}

}  // namespace

std::vector<std::string> available_devices() {
  std::vector<std::string> names;
  for (const Backend& backend : kBackends) {
    if (backend.list) std::ranges::move(backend.list(), std::back_inserter(names));
  }
  return names;
}

Target target_for(const std::string& device) { return ask_backend(device, &Backend::target); }

std::shared_ptr<Device> open_device(const std::string& device) {
  return ask_backend(device, &Backend::open);
}

bool is_host(const std::string& device) {
  const Backend* backend = find_backend(device);
  return backend && backend->is_host;
}

}  // namespace oarlock
