// The rows of the GPU back ends in the table of devices. Errors only say why. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "program/target.h"
#include "runtime/device/device.h"

namespace oarlock {

// For "opencl:N" and "cuda:N". Without a number, it is 0. Only opening loads a driver.
Target gpu_target(const std::string& name);
std::shared_ptr<Device> open_gpu(const std::string& name);

std::vector<std::string> list_opencl();
std::vector<std::string> list_cuda();

// Its model and memory. Empty if there is no such GPU.
std::string describe_gpu(const std::string& name);

// The GPU back ends that have no device here: "cuda", and why.
std::vector<std::pair<std::string, std::string>> absent_gpu_backends();

}  // namespace oarlock
