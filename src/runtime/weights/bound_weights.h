// The weights that stand in for a program's own, by name. Immutable, so threads share them.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "program/program.h"
#include "runtime/weights/weight_cache.h"

namespace oarlock {

using WeightNames = std::set<std::string, std::less<>>;

class BoundWeights;

// What is handed down through a program and its compiled deferred functions.
struct WeightChange {
  std::shared_ptr<const BoundWeights> weights;  // All of them, as they are to be.
  WeightNames changed;
  size_t globals_prepared = 0;  // So far.
};

// Whatever does not fit the program is an input error that names the weight. A constant that is
// baked in may be given, but only with the contents that it has.
class BoundWeights {
 public:
  // Takes from `source` what the program has a name for, and reads only the baked-in ones. Unless
  // `source` is partial, it must have all that the program uses, and may have more. A partial one
  // must have what the program lacks; if that is nothing, it may have no unknown name.
  BoundWeights(const Program& program, const WeightCache& source, bool is_partial);

  // These with some replaced.
  WeightChange with(const WeightCache& changes) const;

  // Null if the program's own is used.
  const Weight* find(std::string_view name) const;
  std::vector<NamedWeight> entries() const { return {weights_.begin(), weights_.end()}; }

  // The graph with these in place of its initializers, at any depth.
  std::shared_ptr<const SourceGraph> apply_to(std::shared_ptr<const SourceGraph> graph) const;

 private:
  // All that the program has under one name.
  struct Slot {
    Tensor own;  // Without a buffer if the program has none.
    bool is_used = false;
    bool is_lacking = false;  // Some use of it has no contents.
    bool is_baked = false;
    bool is_ambiguous = false;  // Subgraphs give the name to different tensors.
  };
  using Slots = std::map<std::string, Slot, std::less<>>;

  static Slots slots_of(const Program& program);
  // False if it is a baked-in constant, which has nothing to change.
  bool bind(const std::string& name, const std::shared_ptr<const Weight>& weight);

  std::shared_ptr<const Slots> slots_;
  std::map<std::string, std::shared_ptr<const Weight>, std::less<>> weights_;
};

// Whether the program was saved with its weights apart.
bool lacks_weights(const Program& program);

}  // namespace oarlock
