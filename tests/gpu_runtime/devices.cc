#include "tests/gpu_runtime/devices.h"

#include "backends/cuda/cuda.h"
#include "backends/gpu/device/environment.h"
#include "backends/opencl/opencl.h"

namespace oarlock::test {

bool uses_double() { return gpu::environment_variable("OARLOCK_TEST_DEVICE").empty(); }

std::vector<std::string> test_devices() {
  if (!uses_double()) return {gpu::environment_variable("OARLOCK_TEST_DEVICE")};
  for (const char* name :
       {"OARLOCK_CUDA_LIBRARY", "OARLOCK_NVRTC_LIBRARY", "OARLOCK_CUBLASLT_LIBRARY"})
    setenv(name, CUDA_DOUBLE, 1);  // NOLINT(concurrency-mt-unsafe): before any test.
  return {"opencl:0", "cuda:0"};
}

std::unique_ptr<gpu::GpuDevice> open_own(const std::string& name) {
  const auto found = name.starts_with("cuda") ? cuda::find_devices() : opencl::find_devices();
  return std::make_unique<gpu::GpuDevice>(
      name, found.at(std::stoul(name.substr(name.find(':') + 1))).open());
}

}  // namespace oarlock::test
