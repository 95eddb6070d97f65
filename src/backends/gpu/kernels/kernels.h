// The kernels that OpenCL and CUDA share. Thread-safe.
#pragma once

#include "backends/gpu/launch.h"

namespace oarlock::gpu {

// Each is a Support (program/target.h): what it accepts runs on every device, for every shape whose
// sizes and strides fit a launch's arguments. They differ in arithmetic on float64, which an OpenCL
// device may lack.
bool opencl_supports(const Operation& op, std::span<const DType> inputs,
                     std::span<const DType> outputs);
bool cuda_supports(const Operation& op, std::span<const DType> inputs,
                   std::span<const DType> outputs);

// Null unless cuda_supports() the request. It builds all that the kernel needs for any shape; only
// more than 6 axes that are longer than 1 build again, in prepare(). The kernel runs on a
// LaunchQueue.
std::unique_ptr<Kernel> create_kernel(const KernelRequest& request, Builder& builder);

}  // namespace oarlock::gpu
