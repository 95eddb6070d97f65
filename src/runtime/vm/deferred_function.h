// A part of a model that is compiled on first sight of its arguments. Thread-safe.
#pragma once

#include <memory>
#include <span>

#include "program/program.h"
#include "runtime/sched/fork.h"
#include "runtime/vm/environment.h"

namespace oarlock {

class BoundWeights;
class Executable;
struct WeightChange;

class DeferredFunction {
 public:
  // How many compilations are kept. The one that was used longest ago goes first.
  static constexpr size_t kCapacity = 16;

  // `weights` may be null.
  DeferredFunction(std::shared_ptr<const SourceGraph> graph, const Environment& environment,
                   std::shared_ptr<const BoundWeights> weights)
      : graph_(std::move(graph)), environment_(environment), weights_(std::move(weights)) {}

  // Takes over the compilations of the same function with earlier weights, except those that have a
  // changed one baked in. For a function that is not in use yet.
  void inherit(DeferredFunction& earlier, WeightChange& change);

  // A compilation that is valid for these arguments. Finding one does not allocate.
  // It may wait to read an argument from its device, whose queue must have been drained.
  std::shared_ptr<Executable> resolve(std::span<const Value> arguments);
  // Null if that would compile, or read from a device.
  std::shared_ptr<Executable> find(std::span<const Value> arguments);
  // Whether some compilation relies on the contents of that argument.
  bool reads_contents(size_t argument);

 private:
  struct Entry {
    std::vector<Knowledge> knowledge;
    std::string facts;  // Those of the arguments that it was compiled for.
    std::shared_ptr<Executable> executable;
  };

  std::shared_ptr<Executable> find_locked(std::span<const Value> arguments, bool may_wait);
  Entry compile(std::span<const Value> arguments) const;

  const std::shared_ptr<const SourceGraph> graph_;
  const Environment& environment_;
  const std::shared_ptr<const BoundWeights> weights_;
  ForkSafeMutex mutex_;
  std::vector<Entry> entries_;  // The most recently used first.
};

}  // namespace oarlock
