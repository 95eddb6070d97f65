// The devices that these tests run on: OpenCL and the double of CUDA, or only the real one that
// OARLOCK_TEST_DEVICE names.
#pragma once

#include "tests/expect_error.h"
#include "tests/gpu_runtime/rig.h"

namespace oarlock::test {

std::vector<std::string> test_devices();
bool uses_double();

// A new one, with the environment as it is now.
std::unique_ptr<gpu::GpuDevice> open_own(const std::string& name);

class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<gpu::GpuDevice> device_ = open_own(GetParam());
  gpu::GpuDevice& device = *device_;
};

#define ON_EACH_DEVICE(Suite)                                                                 \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(test_devices()), [](const auto& test) { \
    return test.param.substr(0, test.param.find(':'));                                        \
  })

}  // namespace oarlock::test
