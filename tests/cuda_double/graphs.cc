// Capturing, building, updating and launching graphs. They must be chains.
#include <algorithm>

#include "tests/cuda_double/machine.h"

namespace cuda_double {
namespace {

struct Executable : Object {
  static constexpr const char* kKind = "executable";
  std::weak_ptr<Graph> source;
  std::vector<Graph::Node> nodes;
};

NodeId new_node() {
  static uintptr_t last = 0;
  return reinterpret_cast<NodeId>(++last);  // NOLINT(performance-no-int-to-ptr)
}

std::vector<Work> flatten(const std::vector<Graph::Node>& nodes) {
  std::vector<Work> all;
  for (const Graph::Node& node : nodes) all.insert(all.end(), node.work.begin(), node.work.end());
  return all;
}

NodeId append(GraphId id, const NodeId* after, size_t count, bool is_child,
              std::vector<Work> work) {
  std::vector<Graph::Node>& nodes = machine().find<Graph>(id).nodes;
  require(nodes.empty() ? count == 0 : count == 1 && *after == nodes.back().id,
          "the node does not wait for the one before");
  nodes.push_back({new_node(), is_child, std::move(work)});
  return nodes.back().id;
}

void replace(ExecutableId id, NodeId node, bool is_child, std::vector<Work> work) {
  auto& executable = machine().find<Executable>(id);
  require(!executable.source.expired(), "the node's graph has been destroyed");
  const auto found = std::ranges::find(executable.nodes, node, &Graph::Node::id);
  require(found != executable.nodes.end() && found->is_child == is_child, "not such a node");
  require(found->work.size() == work.size(), "the topology differs");
  found->work = std::move(work);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED Status cuStreamBeginCapture_v2(StreamId id, int mode) {
  CALL(kContext, {
    require(mode == kCaptureThreadLocal, "the capture would forbid other threads' calls");
    auto& stream = machine().find<Stream>(id);
    require(!stream.captured, "the stream is being captured already");
    stream.captured.emplace();
    ++captures_begun();
  });
}

// Like the driver's, it ends the capture even if it fails.
EXPORTED Status cuStreamEndCapture(StreamId id, GraphId* result) {
  auto graph = std::make_shared<Graph>();
  const Status ended = enter("ending a capture", kContext | kInfallible, [&] {
    auto& stream = machine().find<Stream>(id);
    if (!stream.captured || captures_begun() == 0) throw Violation{"this thread did not begin it"};
    for (Work& work : *stream.captured)
      graph->nodes.push_back({new_node(), false, {std::move(work)}});
    stream.captured.reset();
    --captures_begun();
    return kSuccess;
  });
  *result = nullptr;
  if (ended != kSuccess) return ended;
  CALL(kContext, *result = machine().add<GraphId>(graph));
}

EXPORTED Status cuGraphCreate(GraphId* id, unsigned flags) {
  CALL(kContext, require(flags == 0, "flags must be 0");
       *id = machine().add<GraphId>(std::make_shared<Graph>()));
}

EXPORTED Status cuGraphDestroy(GraphId id) {
  CALL(kContext | kInfallible, machine().remove<Graph>(id));
}

EXPORTED Status cuGraphAddKernelNode_v2(NodeId* node, GraphId graph, const NodeId* after,
                                        size_t count, const KernelNodeParameters* parameters) {
  CALL(kContext, *node = append(graph, after, count, false, {kernel_work(*parameters)}));
}

EXPORTED Status cuGraphAddChildGraphNode(NodeId* node, GraphId graph, const NodeId* after,
                                         size_t count, GraphId child) {
  CALL(kContext,
       *node = append(graph, after, count, true, flatten(machine().find<Graph>(child).nodes)));
}

EXPORTED Status cuGraphInstantiateWithFlags(ExecutableId* id, GraphId graph, uint64_t /*flags*/) {
  CALL(kContext | kNoCapture, {
    auto executable = std::make_shared<Executable>();
    executable->source = machine().share<Graph>(graph);
    executable->nodes = machine().find<Graph>(graph).nodes;
    *id = machine().add<ExecutableId>(executable);
  });
}

EXPORTED Status cuGraphExecKernelNodeSetParams_v2(ExecutableId id, NodeId node,
                                                  const KernelNodeParameters* parameters) {
  CALL(kContext, replace(id, node, false, {kernel_work(*parameters)}));
}

EXPORTED Status cuGraphExecChildGraphNodeSetParams(ExecutableId id, NodeId node, GraphId child) {
  CALL(kContext, replace(id, node, true, flatten(machine().find<Graph>(child).nodes)));
}

EXPORTED Status cuGraphLaunch(ExecutableId id, StreamId stream) {
  CALL(kContext, for (Work& work
                      : flatten(machine().find<Executable>(id).nodes)) machine()
                     .enqueue(stream, std::move(work)));
}

EXPORTED Status cuGraphExecDestroy(ExecutableId id) {
  CALL(kContext | kInfallible, machine().remove<Executable>(id));
}
// NOLINTEND(readability-identifier-naming)

}  // namespace cuda_double
