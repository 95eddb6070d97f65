#include "runtime/sched/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/math.h"

namespace oarlock {
namespace {

int affinity_count() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::thread::hardware_concurrency());
}

// No quota reads as "max" in version 2 and as -1 in version 1.
std::optional<int> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), 1 << 20));
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const std::string& membership, const std::string& root) {
  std::optional<int> tightest;
  std::ifstream file(membership);
  // Each line is "id:controllers:path"; version 2 has no controllers.
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const std::string mount = controllers.empty() ? root : root + "/cpu";
    // In a container the path may not exist, and the mount's own root then holds the limit.
    while (true) {
      if (const auto quota = quota_in(mount + path))
        tightest = std::min(*quota, tightest.value_or(*quota));
      const size_t slash = path.rfind('/');
      if (slash == std::string::npos) break;
      path.resize(slash);
    }
  }
  return tightest;
}

int usable_cpu_count() {
  const int affinity = affinity_count();
  return std::max(
      1, std::min(affinity,
                  cgroup_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(affinity)));
}

}  // namespace oarlock
