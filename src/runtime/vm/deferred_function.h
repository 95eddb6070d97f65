// A part of a model that is compiled on first sight of its arguments. Thread-safe.
#pragma once

#include <memory>
#include <span>

#include "program/program.h"
#include "runtime/sched/fork.h"
#include "runtime/vm/environment.h"

namespace oarlock {

class Executable;

class DeferredFunction {
 public:
  // How many compilations are kept. The one that was used longest ago goes first.
  static constexpr size_t kCapacity = 16;

  DeferredFunction(std::shared_ptr<const SourceGraph> graph, const Environment& environment)
      : graph_(std::move(graph)), environment_(environment) {}

  // A compilation that is valid for these arguments. Finding one does not allocate.
  std::shared_ptr<Executable> resolve(std::span<const Value> arguments);

 private:
  struct Entry {
    std::vector<Knowledge> knowledge;
    std::string facts;  // Those of the arguments that it was compiled for.
    std::shared_ptr<Executable> executable;
  };

  Entry compile(std::span<const Value> arguments) const;

  const std::shared_ptr<const SourceGraph> graph_;
  const Environment& environment_;
  ForkSafeMutex mutex_;
  std::vector<Entry> entries_;  // The most recently used first.
};

}  // namespace oarlock
