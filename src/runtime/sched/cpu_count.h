// How many threads this process can keep busy.
#pragma once

#include <optional>
#include <string>

namespace oarlock {

// The smaller of the affinity mask and the cgroup quota, and at least 1.
int usable_cpu_count();

// The tightest CPU quota of the process's control group and its ancestors, version 1 or 2, in whole
// CPUs rounded up. `membership` is the path of a file like /proc/self/cgroup, and `root` is where
// the hierarchies are mounted.
std::optional<int> cgroup_cpu_quota(const std::string& membership, const std::string& root);

}  // namespace oarlock
