// The kernel of prim::kRandom. Back ends on the host share it, so a seed means the same on each.
#pragma once

#include "runtime/device/kernel.h"

namespace oarlock::reference {

// `backend` is the name to report, and has static storage.
std::unique_ptr<Kernel> create_random_kernel(const Operation& op, std::string_view backend);

}  // namespace oarlock::reference
