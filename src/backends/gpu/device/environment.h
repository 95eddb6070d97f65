// The GPU back ends' settings, which are environment variables.
#pragma once

#include <cstddef>
#include <string>

namespace oarlock::gpu {

// Empty if it is not set.
std::string environment_variable(const char* name);

// A number of bytes, with an optional K, M or G. `otherwise` if it is not set; anything else is a
// device error.
size_t size_from_environment(const char* name, size_t otherwise);

// 0 or 1, in the same way.
bool switch_from_environment(const char* name, bool otherwise);

}  // namespace oarlock::gpu
