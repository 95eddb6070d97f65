// The OpenCL back end.
#pragma once

#include "backends/gpu/device/platform.h"

namespace oarlock::opencl {

// The devices of all installed drivers: GPUs, then accelerators, then CPUs.
gpu::Platform& platform();

// The same devices, for a test that wants one of its own.
std::vector<gpu::FoundDevice> find_devices();

}  // namespace oarlock::opencl
