#include "backends/cuda/nvrtc.h"

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <sstream>
#include <vector>

#include "backends/cuda/toolkit.h"
#include "backends/gpu/device/environment.h"
#include "base/error.h"
#include "base/text.h"

namespace oarlock::cuda {
namespace {

template <class Function, class... Args>
void call(const Function& function, Args... args) {
  if (const int status = function(args...); status != 0)
    fail(ErrorKind::kDevice, "{} failed: {}", Function::kName, nvrtc_api().error_text(status));
}

const NvrtcApi* load() {
  try {
    const auto* api =
        new NvrtcApi{{"OARLOCK_NVRTC_LIBRARY", toolkit_candidates("nvrtc", "cuda_nvrtc")}};
    // It opens its other half by name alone, which fails outside the loader's search path.
    int major = 0;
    int minor = 0;
    api->version(&major, &minor);
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
    dlopen(std::filesystem::path(api->library.path()).replace_filename(builtins).c_str(), RTLD_NOW);
    return api;
  } catch (const Error& error) {
    fail(ErrorKind::kDevice,
         "CUDA's compiler NVRTC is missing: {}; install the toolkit, or the Python package "
         "nvidia-cuda-nvrtc (nvidia-cuda-nvrtc-cu12 with a driver for CUDA 12)",
         error.what());
  }
}

// The defaults keep subnormal numbers, and round division and square roots correctly.
std::vector<std::string> options_for(const std::string& architecture) {
  std::vector<std::string> options{"--gpu-architecture=" + architecture, "--std=c++17"};
  std::istringstream more(gpu::environment_variable("OARLOCK_CUDA_OPTIONS"));
  for (std::string option; more >> option;) options.push_back(option);
  return options;
}

template <class Size, class Contents>
std::string fetch(const Size& size_of, const Contents& contents, NvrtcApi::Program program) {
  size_t size = 0;
  call(size_of, program, &size);
  std::string text(size, '\0');
  if (size > 0) call(contents, program, text.data());
  return text;
}

}  // namespace

const NvrtcApi& nvrtc_api() {
  static const NvrtcApi* const loaded = load();
  return *loaded;
}

std::string architecture_for(int capability) {
  int count = 0;
  call(nvrtc_api().architecture_count, &count);
  std::vector<int> known(count);
  call(nvrtc_api().architectures, known.data());
  int closest = 0;
  for (const int architecture : known) {
    if (architecture <= capability) closest = std::max(closest, architecture);
  }
  if (closest == 0) {
    fail(ErrorKind::kDevice,
         "{} cannot compile for compute capability {}.{}; name an older one in "
         "OARLOCK_NVRTC_LIBRARY",
         nvrtc_api().library.path(), capability / 10, capability % 10);
  }
  return fmt::format("{}_{}", closest == capability ? "sm" : "compute", closest);
}

std::string compiler_identity(const std::string& architecture) {
  int major = 0;
  int minor = 0;
  call(nvrtc_api().version, &major, &minor);
  return fmt::format("nvrtc {}.{} {}", major, minor, join(options_for(architecture), " "));
}

std::string compile(const std::string& source, const std::string& architecture) {
  const NvrtcApi& nvrtc = nvrtc_api();
  NvrtcApi::Program program = nullptr;
  call(nvrtc.create, &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const auto destroy = [&](NvrtcApi::Program* done) { nvrtc.destroy(done); };
  const std::unique_ptr<NvrtcApi::Program, decltype(destroy)> guard(&program, destroy);

  const std::vector<std::string> options = options_for(architecture);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const int status = nvrtc.compile(program, static_cast<int>(pointers.size()), pointers.data());
  if (status != 0) {
    std::string log = fetch(nvrtc.log_size, nvrtc.log, program);
    std::erase(log, '\0');
    fail(ErrorKind::kDevice, "{}:\n{}", nvrtc.error_text(status), log);
  }
  return architecture.starts_with("sm_") ? fetch(nvrtc.cubin_size, nvrtc.cubin, program)
                                         : fetch(nvrtc.ptx_size, nvrtc.ptx, program);
}

}  // namespace oarlock::cuda
