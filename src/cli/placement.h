// A placement, as `oarlock inspect` shows it.
#pragma once

#include "api/compile.h"
#include "cli/report.h"

namespace oarlock::cli {

Json placement_json(const PlacementReport& report);

// Each node's device, unless all have the same, and each copy with its size and reason.
void print_placement(const PlacementReport& report);

// "float32[1, 8], 32 B", or only the type if the size depends on the run.
std::string size_text(const Placement::Copy& copy);

}  // namespace oarlock::cli
