// Options for compiling, when the model turns out to be a .oar file. Thread-safe.
#pragma once

#include <span>
#include <string_view>

#include "api/compile.h"

namespace oarlock {

// Throws unless the program is what these options ask for. `name` is for the message.
void check_options(const Program& saved, const CompileOptions& options, std::string_view name);

// A saved program keeps its placement: rules that do not repeat it are an input error.
void check_place(const Program& saved, std::span<const PlacementRule> place);

// Throws a device error if a node runs on the CPU because its device lacks the operator.
void refuse_fallbacks(const Program& program);

}  // namespace oarlock
