// For checking that the kernels compile where they cannot run.
#pragma once

#include <string>
#include <vector>

#include "backends/gpu/launch.h"

namespace oarlock::test {

// Every kernel and variant, each on one type of every kind that takes another path through it, and
// every scalar operation and cast. No two are the same.
std::vector<std::string> every_source(const gpu::Capabilities& capabilities);

}  // namespace oarlock::test
