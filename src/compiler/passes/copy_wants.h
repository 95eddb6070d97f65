// The devices that each value is wanted on, and the block that each copy of it belongs in: the
// innermost that holds all of its readers, but no loop that the value is not computed in.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/passes/placement.h"

namespace oarlock::passes {

// Bit i stands for device i.
using DeviceSet = uint64_t;

inline DeviceSet only(int32_t device) { return DeviceSet{1} << device; }

inline size_t carried_count(const ir::Node& loop) { return loop.inputs.size() - 2; }

// Found for a module whose nodes have devices and that has no copies yet. It points into the
// module, and knows nothing of values that are made later. One thread uses it.
class CopyWants {
 public:
  using Need = PlacementLog::Need;
  struct Scope {
    Scope* parent;
    int depth;
    bool is_loop;
  };
  struct Want {
    int32_t device;
    Scope* home;
    Need need;
    int32_t reader;          // The origin of the first.
    ir::Val copy = nullptr;  // For whoever makes it.
  };
  struct Facts {
    Scope* scope = nullptr;
    DeviceSet later_targets = 0;  // Where the VM may move it, having been handed it.
    std::vector<Want> wants;      // That of the host comes before those that it is a relay for.
  };
  using Visit = FunctionRef<void(ir::Val& value, int32_t device, Need need)>;

  explicit CopyWants(ir::Module& module);

  bool knows(ir::Val value) const { return value->id < facts_.size(); }
  Facts& operator[](ir::Val value) { return facts_[value->id]; }
  const Scope& scope_of(const ir::Block& block) const { return scopes_.at(&block); }
  // Operands that are only handed on, each with the device that it should go to beforehand.
  const std::unordered_map<ir::Val*, int32_t>& moved_uses() const { return moved_uses_; }

  bool is_global(ir::Val value) const;
  // Whether its node is cheaper to run again on that device than its result is to copy.
  bool can_repeat(ir::Val value, int32_t device) const;
  // If the body wants a carried value on just one device, its first value goes there beforehand.
  const Want* want_of_first(const ir::Node& loop, size_t carried) const;
  // Visits each operand that the node needs on some device.
  void for_each_need(ir::Node& node, const Scope& scope, Visit visit);

 private:
  bool is_repeatable(const ir::Node& node) const;
  void for_each_deferred_need(ir::Node& node, const Scope& scope, Visit visit);
  void want(ir::Val value, Want wanted);
  void find_loop_wants(const ir::Node& loop, Scope* outside, Scope* body);
  bool is_loop_invariant(ir::Val value, const Scope* scope) const;
  void want_origins(ir::Val value, const Want& wanted);
  void note_handed_on(const ir::Node& control);
  Scope* find_wants(ir::Block& block, Scope* parent, bool is_loop);

  ir::Module& module_;
  std::vector<Facts> facts_;
  const std::unordered_set<ir::Val> prepared_;
  std::unordered_map<const ir::Block*, Scope> scopes_;
  std::unordered_map<ir::Val*, int32_t> moved_uses_;
  std::unordered_set<ir::Val> followed_;  // By want_origins().
};

}  // namespace oarlock::passes
