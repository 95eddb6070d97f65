// Options for compiling, when the model turns out to be a .oar file. Thread-safe.
#pragma once

#include <string_view>

#include "api/compile.h"

namespace oarlock {

// Throws unless the program is what these options ask for. `name` is for the message.
void check_options(const Program& saved, const CompileOptions& options, std::string_view name);

// Throws a device error if a node runs on the CPU because its device lacks the operator.
void refuse_fallbacks(const Program& program);

}  // namespace oarlock
