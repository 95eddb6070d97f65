// A Profile, for people and for other programs. Thread-safe.
#pragma once

#include <string>

#include "runtime/vm/profile.h"

namespace oarlock {

// Two tables, by kernel and by ONNX node, the slowest first. Figures are for one run. Nodes beyond
// `max_nodes` are summed in a last row.
std::string profile_table(const Profile& profile, size_t max_nodes = 30);

// Every kernel of the program, with figures summed over all runs.
std::string profile_json(const Profile& profile);

// Writes a Chrome trace with a lane for each thread of each device. Failing to is an input error.
void save_chrome_trace(const Profile& profile, const std::string& path);

}  // namespace oarlock
