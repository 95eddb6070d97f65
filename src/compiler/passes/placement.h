// Gives every value a device, and puts a copy on each edge that crosses from one to another.
//
// A node's outputs lie on its device. What the VM hands around (inputs, the results of If, Loop and
// calls) may be anywhere, so it goes through a kToDevice, which copies only if it has to. Static
// values have no device: each device that reads one has its own global.
#pragma once

#include <map>
#include <set>

#include "compiler/ir/ir.h"

namespace oarlock::passes {

// What was decided. Origins are indices into Module::source_names, or -1.
struct PlacementLog {
  enum class Need : uint8_t {
    kOperand,  // A kernel reads it.
    kControl,  // The VM reads it: a condition, a trip count, a size or a position.
    kJoining,  // The VM stacks, joins or splits it.
    kRelay,    // It is on its way to another device.
  };
  struct Copy {
    ir::Val value;
    int32_t source, target;
    Need need;
    int32_t reader;
  };

  std::vector<Copy> copies;
  std::map<int32_t, int32_t> fallbacks;  // Each origin that moved to the host, and from where.
  std::set<int32_t> hosted;              // Origins whose work is the host's by nature.
};

// Removes every marker. It may run again, after other passes or at once, which changes nothing.
void place(ir::Module& module, PlacementLog& log);

// Its two halves. The first takes any copies out.
void choose_devices(ir::Module& module, PlacementLog& log);
void insert_copies(ir::Module& module, PlacementLog& log);

// Whether `device` can do the node's work.
bool is_supported(const ir::Module& module, const ir::Node& node, int32_t device);

// Whether a value is of integers or bools, and few enough to be a shape or a counter.
bool is_shape_like(ir::Val value);

// Whether the node is a call of one of these functions of the VM.
bool calls(const ir::Node& node, std::initializer_list<std::string_view> functions);

// Whether the node is a call of an operator that the application supplies.
bool is_custom_call(const ir::Node& node);

// What the VM needs of an input of a control node, if it needs it on the host.
std::optional<PlacementLog::Need> host_need(const ir::Node& control, size_t input);

inline int32_t origin_of(const ir::Node& node) {
  return node.origins.empty() ? -1 : node.origins[0];
}

}  // namespace oarlock::passes
