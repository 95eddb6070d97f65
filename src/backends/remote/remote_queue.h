// Sends each submission as one batch, and waits only for those that bring data back.
#pragma once

#include <memory>

#include "backends/remote/remote_device.h"

namespace oarlock::remote {

std::unique_ptr<Queue> create_remote_queue(std::shared_ptr<RemoteDevice> device);

}  // namespace oarlock::remote
