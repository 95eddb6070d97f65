// The back ends, by the names of their devices. An unknown name is a device error. Thread-safe.
#pragma once

#include <memory>
#include <string>

#include "program/program.h"
#include "runtime/device/device.h"

namespace oarlock {

// The device need not be present. Target::device is its name in full.
Target target_for(const std::string& device);

// An absent device is a device error that says why, and lists those present.
std::shared_ptr<Device> open_device(const std::string& device);

// Whether its kernels run in this process, on the host's memory.
bool is_host(const std::string& device);

// A device that its name is not enough to open, such as one on a leased server.
struct OpenDevice {
  Target target;
  std::shared_ptr<Device> device;
};

}  // namespace oarlock
