// One sweep finds the devices that each value is wanted on, and a second makes one copy for each.
// A copy goes in the innermost block that holds all of its readers, but in no loop that the value
// is not computed in.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/passes/placement.h"
#include "program/primitives/control.h"
#include "program/primitives/movement.h"
#include "program/primitives/placement.h"

namespace oarlock::passes {
namespace {

using ir::Block;
using ir::kAnywhere;
using ir::Node;
using ir::Val;
using ir::Vals;
using Need = PlacementLog::Need;

// Bit i stands for device i.
using DeviceSet = uint64_t;

DeviceSet only(int32_t device) { return DeviceSet{1} << device; }

size_t carried_count(const Node& loop) { return loop.inputs.size() - 2; }

class CopyInserter {
 public:
  CopyInserter(ir::Module& module, PlacementLog& log)
      : module_(module),
        log_(log),
        facts_(module.value_count()),
        prepared_(module.prepare.results.begin(), module.prepare.results.end()) {}

  void run() {
    log_.copies.clear();
    find_wants(module_.main, nullptr, false);
    for (Val result : module_.main.results) facts_[result->id].later_targets |= only(kHost);
    // The second time round, a loop's parameters learn where its body leaves them.
    find_sources(module_.main);
    find_sources(module_.main);
    rebuild(module_.main);
    for (const auto& [use, device] : moved_uses_) *use = on_device(*use, device);
  }

 private:
  struct Scope {
    Scope* parent;
    int depth;
    bool is_loop;
    std::vector<Node*> first_nodes;  // Copies of the values of enclosing blocks.
  };
  struct Want {
    int32_t device;
    Scope* home;
    Need need;
    int32_t reader;  // The origin of the first.
    Val copy = nullptr;
  };
  struct Facts {
    Scope* scope = nullptr;
    DeviceSet sources = 0;        // Where nodes may have computed it.
    DeviceSet later_targets = 0;  // Where the VM may move it, having been handed it.
    std::vector<Want> wants;
  };
  using Visit = FunctionRef<void(Val& value, int32_t device, Need need)>;

  bool is_global(Val value) const {
    return value->constant || prepared_.contains(value) || (value->is_static && !module_.is_folded);
  }

  // Cheaper to make again on each device than to copy.
  bool is_repeatable(const Node& node) const {
    return node.is(prim::kFromDims) ||
           (node.is(prim::kBroadcast) && node.output()->is_static && is_global(node.inputs[0]));
  }

  bool can_repeat(Val value, int32_t device) const {
    const Node* node = value->producer;
    return node && is_repeatable(*node) && is_supported(module_, *node, device);
  }

  // Whether it is certainly a tensor that a device can hold, and no shape.
  static bool is_device_data(Val value) {
    const Type& type = value->type;
    if (type.is_ranked_tensor()) return type.dtype != DType::kString && !is_shape_like(value);
    return type.kind == TypeKind::kTensor && is_float(type.dtype);
  }

  // A deferred function moves its own arguments. But the caller can share a copy with other
  // readers, or make it outside a loop.
  void for_each_deferred_need(Node& node, const Scope& scope, Visit visit) {
    const SourceGraph& graph = *module_.deferred[node.attributes().integer("graph")];
    std::unordered_map<std::string_view, int32_t> first_readers;
    for (const auto& reader : graph.nodes) {
      if (reader->op_type == "Shape" || reader->op_type == "Size") continue;
      for (const std::string& name : reader->inputs)
        first_readers.emplace(name, module_.requested_device(reader->name));
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Val& value = node.inputs[i];
      const auto reader = first_readers.find(graph.inputs[i].name);
      if (reader == first_readers.end() || !is_device_data(value)) continue;
      if (device_of(value) != kAnywhere || scope.depth > 0)
        visit(value, reader->second, Need::kOperand);
    }
  }

  void for_each_need(Node& node, const Scope& scope, Visit visit) {
    if (node.is(prim::kDeferred)) return for_each_deferred_need(node, scope, visit);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.op.primitive->has(kIsControl)) {
        visit(node.inputs[i], node.device, Need::kOperand);
      } else if (const auto need = host_need(node, i)) {
        visit(node.inputs[i], kHost, *need);
      }
    }
  }

  void want(Val value, Want wanted) {
    if (is_global(value)) return;
    Facts& facts = facts_[value->id];
    const int32_t source = device_of(value);
    if (can_repeat(value, wanted.device)) {
      wanted.home = facts.scope;
    } else if (value->producer && is_repeatable(*value->producer)) {
      want(value, {kHost, wanted.home, Need::kRelay, wanted.reader});
    } else if (source == wanted.device) {
      return;
    } else if (source != kAnywhere && source != kHost && wanted.device != kHost) {
      want(value, {kHost, wanted.home, Need::kRelay, wanted.reader});
    }
    for (const Scope* scope = wanted.home; scope != facts.scope; scope = scope->parent) {
      if (scope->is_loop) wanted.home = scope->parent;
    }
    const auto earlier = std::ranges::find(facts.wants, wanted.device, &Want::device);
    if (earlier == facts.wants.end()) return facts.wants.push_back(wanted);
    while (earlier->home != wanted.home) {
      Scope*& deeper = earlier->home->depth > wanted.home->depth ? earlier->home : wanted.home;
      deeper = deeper->parent;
    }
  }

  // If the body wants a carried value on just one device, its first value goes there beforehand.
  const Want* want_of_first(const Node& loop, size_t carried) const {
    const std::vector<Want>& wants = facts_[loop.blocks[0].parameters[carried + 1]->id].wants;
    return wants.size() == 1 ? wants.data() : nullptr;
  }

  void find_loop_wants(const Node& loop, Scope* outside, Scope* body) {
    want(loop.blocks[0].results[0], {kHost, body, Need::kControl, origin_of(loop)});
    for (size_t i = 0; i < carried_count(loop); ++i) {
      if (const Want* first = want_of_first(loop, i))
        want(loop.inputs[i + 2], {first->device, outside, first->need, first->reader});
    }
  }

  bool is_loop_invariant(Val value, const Scope* scope) const {
    for (; scope != facts_[value->id].scope; scope = scope->parent) {
      if (scope->is_loop) return true;
    }
    return false;
  }

  // An If, a sequence or an optional may only hand on what comes from outside a loop. That goes to
  // the device beforehand, or else every trip would copy it.
  void want_origins(Val value, const Want& wanted) {
    Node* node = value->producer;
    if (!node) return;
    const auto follow = [&](Val& use, Scope* scope) {
      if (is_global(use) || use->dtype() == DType::kUnknown || use->dtype() == DType::kString)
        return;
      if (!is_loop_invariant(use, scope)) return want_origins(use, wanted);
      if (moved_uses_.emplace(&use, wanted.device).second)
        want(use, {wanted.device, scope, wanted.need, wanted.reader});
    };
    if (node->is(prim::kIf)) {
      const auto index = std::ranges::find(node->outputs, value) - node->outputs.begin();
      for (Block& branch : node->blocks) {
        if (index < std::ssize(branch.results)) follow(branch.results[index], &scopes_[&branch]);
      }
    } else if (calls(*node, {"sequence.at", "optional.get"})) {
      follow(node->inputs[0], facts_[value->id].scope);
    }
  }

  void note_handed_on(const Node& control) {
    const auto note = [&](Val value) { facts_[value->id].later_targets = ~DeviceSet{0}; };
    for (size_t i = 0; i < control.inputs.size(); ++i) {
      if (!host_need(control, i)) note(control.inputs[i]);
    }
    for (const Block& inner : control.blocks) {
      // A Loop's first result is its condition.
      for (size_t i = control.is(prim::kLoop) ? 1 : 0; i < inner.results.size(); ++i)
        note(inner.results[i]);
    }
  }

  Scope* find_wants(Block& block, Scope* parent, bool is_loop) {
    Scope* scope = &scopes_[&block];
    *scope = {parent, parent ? parent->depth + 1 : 0, is_loop, {}};
    for (Val parameter : block.parameters) facts_[parameter->id].scope = scope;
    for (Node* node : block.nodes) {
      for_each_need(*node, *scope, [&](Val& value, int32_t device, Need need) {
        want(value, {device, scope, need, origin_of(*node)});
      });
      if (node->op.primitive->has(kIsControl)) note_handed_on(*node);
      for (Block& inner : node->blocks) {
        Scope* body = find_wants(inner, scope, node->is(prim::kLoop));
        if (body->is_loop) find_loop_wants(*node, scope, body);
      }
      for (Val output : node->outputs) facts_[output->id].scope = scope;
    }
    for (const Node* node : block.nodes) {
      for (Val output : node->outputs) {
        const std::vector<Want>& wants = facts_[output->id].wants;
        if (wants.size() == 1) want_origins(output, wants[0]);
      }
    }
    return scope;
  }

  DeviceSet& sources(Val value) { return facts_[value->id].sources; }

  DeviceSet sources_of_use(Val& use) {
    const auto moved = moved_uses_.find(&use);
    return moved == moved_uses_.end() ? sources(use) : only(moved->second);
  }

  void find_loop_sources(const Node& loop) {
    const Block& body = loop.blocks[0];
    sources(body.parameters[0]) = only(kHost);
    for (size_t i = 0; i < carried_count(loop); ++i) {
      const DeviceSet first = want_of_first(loop, i) ? 0 : sources(loop.inputs[i + 2]);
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

  // Only for the log: which of the copies that the VM may make are between nodes.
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
        for (Val output : node->outputs) sources(output) = is_global(output) ? 0 : only(device);
      }
    }
  }

  Node* new_node(Node node, int32_t device, const ir::Value& like) {
    Node* added = module_.new_node();
    *added = std::move(node);
    added->device = device;
    added->outputs = {module_.new_value(like.type)};
    added->output()->producer = added;
    added->output()->name = like.name;
    return added;
  }

  Node* new_copy(const Primitive& primitive, Val value, int32_t device, int32_t reader) {
    Node copy{{&primitive, {}}, {value}};
    if (reader >= 0) copy.origins = {reader};
    return new_node(std::move(copy), device, *value);
  }

  Val on_device(Val value, int32_t device) const {
    if (value->id >= facts_.size()) return value;
    const std::vector<Want>& wants = facts_[value->id].wants;
    const auto found = std::ranges::find(wants, device, &Want::device);
    return found != wants.end() && found->copy ? found->copy : value;
  }

  void log_copies(Val value, DeviceSet from, const Want& want) {
    for (int32_t source = 0; source < std::ssize(module_.targets); ++source) {
      if (source != want.device && (from & only(source)) != 0)
        log_.copies.push_back({value, source, want.device, want.need, want.reader});
    }
  }

  // Gives null if the value itself will do.
  Node* satisfy(Val value, const Want& want, bool is_first) {
    if (can_repeat(value, want.device)) {
      if (is_first) {
        value->producer->device = want.device;
        return nullptr;
      }
      Node* repeat = new_node(*value->producer, want.device, *value);
      repeat->output()->is_static = value->is_static;
      return repeat;
    }
    if (device_of(value) == kAnywhere) {
      log_copies(value, sources(value), want);
      return new_copy(prim::kToDevice, value, want.device, want.reader);
    }
    Val source = want.device == kHost ? value : on_device(value, kHost);
    log_copies(value, only(device_of(source)), want);
    // The VM remembers the copies that it makes itself, and so makes none twice.
    const bool may_recur = module_.is_folded && source == value &&
                           (facts_[value->id].later_targets & only(want.device)) != 0;
    return new_copy(may_recur ? prim::kToDevice : prim::kDeviceCopy, source, want.device,
                    want.reader);
  }

  // A want of the host comes before those that it is a relay for.
  void add_copies(const Vals& values, std::vector<Node*>& nodes) {
    for (Val value : values) {
      Facts& facts = facts_[value->id];
      for (Want& want : facts.wants) {
        Node* copy = satisfy(value, want, &want == facts.wants.data());
        if (!copy) continue;
        want.copy = copy->output();
        (want.home == facts.scope ? nodes : want.home->first_nodes).push_back(copy);
      }
    }
  }

  // Where the first kernel that reads it runs.
  int32_t likely_device(Val value) const {
    const std::vector<Want>& wants = facts_[value->id].wants;
    const auto found = std::ranges::find(wants, Need::kOperand, &Want::need);
    return found == wants.end() ? kHost : found->device;
  }

  // A global that the VM hands on is loaded on the device that will want it, so no run copies it.
  void load_on(int32_t device, Val& value, std::vector<Node*>& nodes) {
    if (device == kHost || !is_global(value) || value->dtype() == DType::kString) return;
    value = nodes.emplace_back(new_copy(prim::kToDevice, value, device, -1))->output();
  }

  void rebuild_loop(Node& loop, std::vector<Node*>& nodes) {
    Block& body = loop.blocks[0];
    rebuild(body);
    for (size_t i = carried_count(loop) + 1; i < body.results.size(); ++i) {
      log_copies(body.results[i], sources(body.results[i]),
                 {kHost, nullptr, Need::kJoining, origin_of(loop)});
    }
    body.results[0] = on_device(body.results[0], kHost);
    for (size_t i = 0; i < carried_count(loop); ++i) {
      const int32_t device = likely_device(body.parameters[i + 1]);
      Val& first = loop.inputs[i + 2];
      if (want_of_first(loop, i)) first = on_device(first, device);
      load_on(device, first, nodes);
      Val& next = body.results[i + 1];
      // What the body only passes on stays where the body has put it.
      for (const Want& want : facts_[next->id].wants) {
        if (!next->producer && want.copy && want.home == &scopes_[&body]) {
          next = want.copy;
          break;
        }
      }
      load_on(device, next, body.nodes);
    }
  }

  void rebuild(Block& block) {
    Scope& scope = scopes_[&block];
    std::vector<Node*> nodes = std::move(scope.first_nodes);
    add_copies(block.parameters, nodes);
    // A control node ends a region, so these go first.
    std::ranges::stable_partition(nodes,
                                  [](const Node* node) { return node->is(prim::kToDevice); });
    for (Node* node : block.nodes) {
      for_each_need(*node, scope,
                    [&](Val& value, int32_t device, Need) { value = on_device(value, device); });
      if (node->is(prim::kLoop)) {
        rebuild_loop(*node, nodes);
      } else if (node->is(prim::kCall)) {
        for (size_t i = 0; i < node->inputs.size(); ++i) {
          if (!host_need(*node, i)) load_on(node->device, node->inputs[i], nodes);
        }
      } else {
        for (Block& branch : node->blocks) {
          rebuild(branch);
          for (size_t i = 0; i < branch.results.size(); ++i)
            load_on(likely_device(node->outputs[i]), branch.results[i], branch.nodes);
        }
      }
      nodes.push_back(node);
      add_copies(node->outputs, nodes);
    }
    block.nodes = std::move(nodes);
  }

  ir::Module& module_;
  PlacementLog& log_;
  std::vector<Facts> facts_;
  const std::unordered_set<Val> prepared_;
  std::unordered_map<const Block*, Scope> scopes_;
  std::unordered_map<Val*, int32_t> moved_uses_;  // By want_origins(), each with its device.
};

}  // namespace

void insert_copies(ir::Module& module, PlacementLog& log) { CopyInserter(module, log).run(); }

}  // namespace oarlock::passes
