// A node runs where it is marked, or on the default device, unless it is arithmetic on shapes or
// its device lacks it. Then it runs on the host.
#include <algorithm>
#include <ranges>

#include "compiler/ir/folding.h"
#include "compiler/passes/placement.h"
#include "program/custom_call.h"
#include "program/primitives/control.h"
#include "program/primitives/movement.h"
#include "program/primitives/placement.h"

namespace oarlock::passes {
namespace {

using ir::Block;
using ir::Node;
using ir::Val;
using Need = PlacementLog::Need;

bool is_copy(const Node& node) { return node.is(prim::kDeviceCopy) || node.is(prim::kToDevice); }

bool is_small(Val value) {
  if (!value->type.is_ranked_tensor() || value->dtype() == DType::kString) return false;
  const Dim count = value->type.count();
  return count.is_constant() && count.constant() <= ir::kMaxContents;
}

bool joins_or_splits(const Node& node) {
  return calls(node, {"sequence.split", "sequence.concat"});
}

void remove_copies(Block& block) {
  const auto use_originals = [](ir::Vals& values) {
    for (Val& value : values) {
      while (value->producer && is_copy(*value->producer)) value = value->producer->inputs[0];
    }
  };
  std::erase_if(block.nodes, [](const Node* node) { return is_copy(*node); });
  for (Node* node : block.nodes) {
    use_originals(node->inputs);
    std::ranges::for_each(node->blocks, remove_copies);
  }
  use_originals(block.results);
}

class DeviceChooser {
 public:
  DeviceChooser(ir::Module& module, PlacementLog& log)
      : module_(module), log_(log), facts_(module.value_count()) {}

  void run() {
    remove_copies(module_.main);
    if (!std::exchange(module_.is_placed, true)) {
      find_steering(module_.main);
      for_each_node(module_.main, [&](Node& node) { follow_marker(node); });
      for (const int32_t origin : on_devices_) log_.hosted.erase(origin);
    }
    for_each_node(module_.main, [&](Node& node) {
      const bool can_stay = is_custom_call(node)
                                ? node.device == kHost
                                : !has_work(node) || is_supported(module_, node, node.device);
      if (can_stay) return;
      if (!node.origins.empty()) log_.fallbacks.emplace(origin_of(node), node.device);
      node.device = kHost;
    });
    // An operator moves whole, so that it has one device to report and no copies inside it.
    for_each_node(module_.main, [&](Node& node) {
      if (log_.fallbacks.contains(origin_of(node))) node.device = kHost;
    });
  }

 private:
  struct Facts {
    bool steers = false;    // The VM reads it, or something small that is computed from it.
    bool is_shape = false;  // It comes from sizes and counts alone.
  };

  // A from_dims is made on whichever devices read it.
  bool has_work(const Node& node) const {
    return !node.op.primitive->has(kIsControl) && !node.is(prim::kFromDims) &&
           (module_.is_folded || !node.output()->is_static);
  }

  bool steers(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](Val value) { return facts_[value->id].steers; });
  }

  void find_steering(const Block& block) {
    for (const Node* node : std::views::reverse(block.nodes)) {
      if (node->is(prim::kLoop)) facts_[node->blocks[0].results[0]->id].steers = true;
      for (const Block& inner : node->blocks) find_steering(inner);
      const bool is_control = node->op.primitive->has(kIsControl);
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (is_control ? host_need(*node, i) == Need::kControl : steers(*node))
          facts_[node->inputs[i]->id].steers = true;
      }
    }
  }

  // A few integers that the VM hands in count as a shape too, if the result goes back to it.
  bool is_shape_arithmetic(const Node& node) const {
    const auto is_shape = [&](Val input) {
      if (input->is_static) return is_small(input);
      return facts_[input->id].is_shape ||
             (steers(node) && is_shape_like(input) && device_of(input) == ir::kAnywhere);
    };
    return node.is_pure() && !node.inputs.empty() && std::ranges::all_of(node.outputs, is_small) &&
           std::ranges::all_of(node.inputs, is_shape) &&
           !std::ranges::all_of(node.inputs, &ir::Value::is_static);
  }

  void follow_marker(Node& node) {
    const int32_t marker = std::exchange(node.on_device, ir::kUnmarked);
    node.device = marker == ir::kUnmarked ? module_.default_device : marker;
    if (node.is(prim::kLoop)) facts_[node.blocks[0].parameters[0]->id].is_shape = true;
    const bool is_shape =
        node.is(prim::kFromDims) || is_shape_arithmetic(node) ||
        calls(node, {"sequence.length", "sequence.common_length", "optional.has"});
    for (Val output : node.outputs) facts_[output->id].is_shape = is_shape;
    if (is_shape || joins_or_splits(node)) {
      node.device = kHost;
      log_.hosted.insert(origin_of(node));
    } else if (has_work(node) || !node.blocks.empty()) {
      on_devices_.push_back(origin_of(node));
    }
  }

  ir::Module& module_;
  PlacementLog& log_;
  std::vector<Facts> facts_;
  std::vector<int32_t> on_devices_;  // Origins with some work that stays where it was marked.
};

}  // namespace

bool is_supported(const ir::Module& module, const Node& node, int32_t device) {
  if (device == kHost) return true;
  SmallVector<DType, 8> inputs;
  SmallVector<DType, 8> outputs;
  for (Val input : node.inputs) inputs.push_back(input->dtype());
  for (Val output : node.outputs) outputs.push_back(output->dtype());
  if (std::ranges::count(inputs, DType::kString) + std::ranges::count(outputs, DType::kString) > 0)
    return false;
  const Support supports = module.targets[device].supports;
  if (!supports) return true;
  // A view may have to be made dense.
  return node.op.primitive->has(kIsView) ? supports({&prim::kCopy, {}}, inputs, outputs)
                                         : supports(node.op, inputs, outputs);
}

bool calls(const Node& node, std::initializer_list<std::string_view> functions) {
  return node.is(prim::kCall) &&
         std::ranges::find(functions, node.attributes().text("function")) != functions.end();
}

bool is_custom_call(const Node& node) {
  return node.is(prim::kCall) && is_custom_function(node.attributes().text("function"));
}

bool is_shape_like(Val value) {
  return is_small(value) && (is_integer(value->dtype()) || value->dtype() == DType::kBool);
}

std::optional<Need> host_need(const Node& control, size_t input) {
  if (is_custom_call(control)) return Need::kOperand;
  if (joins_or_splits(control)) return input == 0 ? Need::kJoining : Need::kControl;
  const bool is_read = control.is(prim::kIf) || control.is(prim::kReadDims) ||
                       (control.is(prim::kLoop) && input < 2) ||
                       (input == 1 && calls(control, {"sequence.at", "sequence.erase"})) ||
                       (input == 2 && calls(control, {"sequence.insert"}));
  return is_read ? std::optional(Need::kControl) : std::nullopt;
}

void choose_devices(ir::Module& module, PlacementLog& log) { DeviceChooser(module, log).run(); }

void place(ir::Module& module, PlacementLog& log) {
  choose_devices(module, log);
  insert_copies(module, log);
}

}  // namespace oarlock::passes
