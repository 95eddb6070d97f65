// The back ends, by the names of their devices. An unknown name is a device error.
#pragma once

#include <memory>
#include <string>

#include "program/program.h"
#include "runtime/device/device.h"

namespace oarlock {

Target target_for(const std::string& device);
std::shared_ptr<Device> open_device(const std::string& device);

}  // namespace oarlock
