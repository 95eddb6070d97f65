// From a source graph to a Program. Thread-safe.
#pragma once

#include <map>
#include <memory>

#include "program/program.h"

namespace oarlock {

struct CompilerOptions {
  Target target;
  bool optimize = true;
};

// `shapes` fixes sizes of inputs, except where one is -1. `keep` names further outputs.
std::shared_ptr<Program> compile_model(const SourceModel& model, const CompilerOptions& options,
                                       const std::map<std::string, Ints>& shapes,
                                       const std::vector<std::string>& keep);

// Compiles a deferred graph, relying on no more about the arguments than its operators need.
std::shared_ptr<Specialization> specialize(const SourceGraph& graph,
                                           std::span<const Value> arguments,
                                           const CompilerOptions& options);

}  // namespace oarlock
