#include "api/gpu_devices.h"

#include <algorithm>
#include <charconv>

#include "backends/cuda/cuda.h"
#include "backends/gpu/kernels/kernels.h"
#include "backends/opencl/opencl.h"
#include "backends/reference/reference.h"

namespace oarlock {
namespace {

struct GpuBackend {
  std::string_view name;
  gpu::Platform& (*platform)();
  Support supports;
};

constexpr GpuBackend kOpenCl{"opencl", opencl::platform, gpu::opencl_supports};
constexpr GpuBackend kCuda{"cuda", cuda::platform, gpu::cuda_supports};
constexpr GpuBackend kGpuBackends[] = {kOpenCl, kCuda};

struct GpuName {
  const GpuBackend& backend;
  uint32_t index;
};

GpuName parse(std::string_view name) {
  const auto* backend = std::ranges::find_if(
      kGpuBackends, [&](const GpuBackend& row) { return name.starts_with(row.name); });
  OARLOCK_ASSERT(backend != std::end(kGpuBackends));
  name.remove_prefix(backend->name.size());
  uint32_t index = 0;
  if (name.empty()) return {*backend, index};
  const auto [end, error] = std::from_chars(name.data() + 1, name.data() + name.size(), index);
  if (name[0] != ':' || error != std::errc() || end != name.data() + name.size())
    fail(ErrorKind::kDevice, "its devices are named '{0}:0', '{0}:1' and so on", backend->name);
  return {*backend, index};
}

std::vector<std::string> list(const GpuBackend& backend) {
  std::vector<std::string> names(backend.platform().descriptions().size());
  for (size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("{}:{}", backend.name, i);
  return names;
}

}  // namespace

Target gpu_target(const std::string& name) {
  const auto [backend, index] = parse(name);
  return {.device = fmt::format("{}:{}", backend.name, index),
          .evaluator = reference::evaluate,
          .packs_weights = false,
          .supports = backend.supports};
}

std::shared_ptr<Device> open_gpu(const std::string& name) {
  const auto [backend, index] = parse(name);
  return backend.platform().share(index);
}

std::vector<std::string> list_opencl() { return list(kOpenCl); }
std::vector<std::string> list_cuda() { return list(kCuda); }

std::string describe_gpu(const std::string& name) {
  for (const GpuBackend& backend : kGpuBackends) {
    if (!name.starts_with(backend.name)) continue;
    const std::vector<std::string> descriptions = backend.platform().descriptions();
    if (const size_t index = parse(name).index; index < descriptions.size())
      return descriptions[index];
  }
  return {};
}

std::vector<std::pair<std::string, std::string>> absent_gpu_backends() {
  std::vector<std::pair<std::string, std::string>> absent;
  for (const GpuBackend& backend : kGpuBackends) {
    if (list(backend).empty()) absent.emplace_back(backend.name, backend.platform().absence());
  }
  return absent;
}

}  // namespace oarlock
