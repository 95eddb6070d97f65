#include "backends/cpu/caches.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <string>

namespace oarlock::cpu {
namespace {

std::string first_word_of(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// Of a mask such as "00000000,0000000f".
int count_cpus(const std::string& mask) {
  int count = 0;
  for (const char digit : mask) {
    if (digit != ',')
      count += std::popcount(unsigned(digit <= '9' ? digit - '0' : digit - 'a' + 10));
  }
  return std::max(count, 1);
}

// From Linux, which knows them for Arm too.
CacheSizes detect() {
  const std::string cpu = "/sys/devices/system/cpu/cpu0";
  const int threads_in_core = count_cpus(first_word_of(cpu + "/topology/thread_siblings"));
  CacheSizes sizes;
  for (int index = 0;; ++index) {
    const auto read = [&](std::string_view fact) {
      return first_word_of(fmt::format("{}/cache/index{}/{}", cpu, index, fact));
    };
    const std::string level = read("level");
    if (level != "1" && level != "2") return sizes;
    if (read("type") == "Instruction") continue;
    const int cores = std::max(count_cpus(read("shared_cpu_map")) / threads_in_core, 1);
    const int64_t bytes = (std::atoll(read("size").c_str()) << 10) / cores;
    if (bytes > 0) (level == "1" ? sizes.first : sizes.second) = bytes;
  }
}

}  // namespace

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = detect();
  return sizes;
}

}  // namespace oarlock::cpu
