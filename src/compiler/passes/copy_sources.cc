#include "compiler/passes/copy_sources.h"

#include <string_view>
#include <unordered_map>

#include "program/primitives/control.h"

namespace oarlock::passes {
namespace {

using ir::Block;
using ir::Node;
using ir::Val;

class SourceFinder {
 public:
  SourceFinder(const ir::Module& module, const CopyWants& wants, const PlacementLog& log)
      : module_(module), wants_(wants), log_(log), sources_(module.value_count()) {}

  std::vector<DeviceSet> run() {
    // The second time round, a loop's parameters learn where its body leaves them.
    find_sources(module_.main);
    find_sources(module_.main);
    return std::move(sources_);
  }

 private:
  DeviceSet& sources(Val value) { return sources_[value->id]; }

  DeviceSet sources_of_use(Val& use) {
    const auto moved = wants_.moved_uses().find(&use);
    return moved == wants_.moved_uses().end() ? sources(use) : only(moved->second);
  }

  void find_loop_sources(const Node& loop) {
    const Block& body = loop.blocks[0];
    sources(body.parameters[0]) = only(kHost);
    for (size_t i = 0; i < carried_count(loop); ++i) {
      const DeviceSet first = wants_.want_of_first(loop, i) ? 0 : sources(loop.inputs[i + 2]);
      sources(body.parameters[i + 1]) |= first | sources(body.results[i + 1]);
    }
    find_sources(body);
    for (size_t i = 0; i < loop.outputs.size(); ++i) {
      sources(loop.outputs[i]) =
          i < carried_count(loop) ? sources(body.results[i + 1]) : only(kHost);
    }
  }

  void find_deferred_sources(const Node& call) {
    const SourceGraph& graph = *module_.deferred[call.attributes().integer("graph")];
    std::unordered_map<std::string_view, int32_t> devices;
    for (const auto& node : graph.nodes) {
      for (const std::string& name : node->outputs)
        devices[name] = module_.requested_device(node->name);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i)
      sources(call.outputs[i]) = only(devices[graph.outputs[i].name]);
  }

  void find_sources(const Block& block) {
    for (Node* node : block.nodes) {
      if (node->is(prim::kLoop)) {
        find_loop_sources(*node);
      } else if (node->is(prim::kDeferred)) {
        find_deferred_sources(*node);
      } else if (node->is(prim::kIf)) {
        for (Block& branch : node->blocks) {
          find_sources(branch);
          for (size_t i = 0; i < branch.results.size(); ++i)
            sources(node->outputs[i]) |= sources_of_use(branch.results[i]);
        }
      } else if (node->is(prim::kCall) && !log_.hosted.contains(origin_of(*node)) &&
                 !is_shape_like(node->output()) && !is_custom_call(*node)) {
        for (size_t i = 0; i < node->inputs.size(); ++i) {
          if (!host_need(*node, i)) sources(node->output()) |= sources_of_use(node->inputs[i]);
        }
      } else {
        const int32_t device = node->is(prim::kCall) ? kHost : node->device;
        for (Val output : node->outputs)
          sources(output) = wants_.is_global(output) ? 0 : only(device);
      }
    }
  }

  const ir::Module& module_;
  const CopyWants& wants_;
  const PlacementLog& log_;
  std::vector<DeviceSet> sources_;
};

}  // namespace

std::vector<DeviceSet> find_copy_sources(const ir::Module& module, const CopyWants& wants,
                                         const PlacementLog& log) {
  return SourceFinder(module, wants, log).run();
}

}  // namespace oarlock::passes
