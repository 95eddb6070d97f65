// The VM's side of calls to the application's operators (program/custom_call.h).
#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/registry.h"
#include "program/source_graph.h"
#include "runtime/sched/parallel.h"

namespace oarlock {

// Computes one node, from any number of threads at once. Its inputs are dense and on the host, and
// an omitted one is None. `outputs` has a place for each of the node's. It may throw.
using CustomKernel = std::function<void(std::span<const Value> inputs, std::span<Value> outputs,
                                        Parallel& parallel)>;

// Called when a session first reaches the node, by each run that gets there at once. The node
// outlasts the kernel.
using CustomKernelFactory = std::function<CustomKernel(const SourceNode& node)>;

// The VM adds this to the arguments of such a call.
struct RunThreads final : Object {
  explicit RunThreads(Parallel& parallel) : parallel(parallel) {}
  Parallel& parallel;
};

// `name` is the operator's qualified one. The kernels live as long as the registry.
void add_custom_function(FunctionRegistry& registry, const std::string& name,
                         CustomKernelFactory factory);

}  // namespace oarlock
