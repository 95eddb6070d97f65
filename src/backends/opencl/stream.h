// An in-order command queue, and its events.
#pragma once

#include <bit>
#include <mutex>

#include "backends/gpu/device/driver.h"
#include "backends/opencl/api.h"

namespace oarlock::opencl {

struct Function final : gpu::Function {
  OwnedKernel kernel;
  mutable std::mutex arguments;  // They belong to the kernel, from being set until the launch.
};

inline Memory memory_of(gpu::Handle handle) { return std::bit_cast<Memory>(handle); }

std::unique_ptr<gpu::Stream> create_stream(Context context, DeviceId device, bool uses_clblast);
std::unique_ptr<gpu::Marker> create_marker();

}  // namespace oarlock::opencl
