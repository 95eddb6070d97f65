// What the regions of one execution share. They run one at a time.
#pragma once

#include "core/strings.h"
#include "runtime/vm/environment.h"

namespace oarlock {

struct Workspace {
  explicit Workspace(const Environment& environment)
      : environment(environment), arenas(environment.devices.size()), is_busy(arenas.size()) {
    for (const auto& device : environment.devices) {
      queues.push_back(device->create_queue(environment.threads));
      has_spaces |= spaces.emplace_back(device->space()) != nullptr;
    }
  }

  const Environment& environment;
  // One of each for every device. An arena only grows.
  std::vector<std::unique_ptr<Queue>> queues;
  std::vector<Ref<Buffer>> arenas;
  std::vector<MemorySpace*> spaces;
  std::vector<uint8_t> is_busy;  // It has a space, and has been given work since it was drained.
  bool has_spaces = false;
  uint64_t arena_version = 1;  // Changes whenever an arena is replaced.
  StringPool strings;
};

}  // namespace oarlock
