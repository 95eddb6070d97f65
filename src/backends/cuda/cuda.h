// The CUDA back end.
#pragma once

#include "backends/gpu/device/platform.h"

namespace oarlock::cuda {

// In the driver's order, which CUDA_VISIBLE_DEVICES changes.
gpu::Platform& platform();

// The same devices, for a test that wants one of its own.
std::vector<gpu::FoundDevice> find_devices();

}  // namespace oarlock::cuda
