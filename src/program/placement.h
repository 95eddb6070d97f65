// Where a model's nodes run, and what is copied between them. Devices are indices into
// Program::devices.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace oarlock {

constexpr int32_t kHost = 0;

// `pattern` is a node's name, a glob over names, or "op:" and a glob over operators.
struct PlacementRule {
  std::string pattern;
  std::string device;
};

struct Placement {
  struct Node {
    std::string name;
    int32_t requested = kHost;  // By the default and the rules. Deferred functions go by this.
    int32_t device = kHost;
  };
  struct Copy {
    std::string value;
    int32_t source = kHost;
    int32_t target = kHost;
    std::string reason;
    std::string type;    // "float32[batch, 8]"
    int64_t bytes = -1;  // -1 if that depends on the run.
  };
  // A node that runs on the host because its device lacks it.
  struct Fallback {
    std::string node;
    std::string op_type;
    int32_t device = kHost;
  };

  int32_t default_device = kHost;
  bool strict = false;      // A fallback is an error.
  std::vector<Node> nodes;  // All, those of subgraphs too, in the file's order.
  std::vector<Copy> copies;
  std::vector<Fallback> fallbacks;
};

}  // namespace oarlock
