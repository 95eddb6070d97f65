// From a source graph to a Program. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "program/custom_call.h"
#include "program/program.h"

namespace oarlock {

constexpr size_t kMostDevices = 64;

struct DeviceRule {
  std::string pattern;  // As in PlacementRule.
  int32_t device = kHost;
};

struct CompilerOptions {
  std::vector<Target> targets;  // The host first. Devices are indices into this.
  bool optimize = true;
  int32_t default_device = kHost;
  bool strict = false;
  // By name, the nodes that are wanted elsewhere.
  std::shared_ptr<const std::unordered_map<std::string, int32_t>> markers;
  CustomInferences custom;  // The operators that the application supplies.
};

// Those that the program was compiled with, for its deferred functions.
CompilerOptions options_of(const Program& program, std::vector<Target> targets);

// `shapes` fixes sizes of inputs, except where one is -1. `keep` names further outputs.
// The markers come from `rules`. `quantize` is kUnknown, or as for quantize_weights().
std::shared_ptr<Program> compile_model(const SourceModel& model, CompilerOptions options,
                                       std::span<const DeviceRule> rules,
                                       const std::map<std::string, Ints>& shapes,
                                       const std::vector<std::string>& keep,
                                       DType quantize = DType::kUnknown);

// Compiles a deferred graph, relying on no more about the arguments than its operators need.
std::shared_ptr<Specialization> specialize(const SourceGraph& graph,
                                           std::span<const Value> arguments,
                                           const CompilerOptions& options);

}  // namespace oarlock
