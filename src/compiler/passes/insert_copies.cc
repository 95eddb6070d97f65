// Makes one copy of a value for each device that wants it, and has its readers there use that.
#include <algorithm>
#include <unordered_map>

#include "compiler/passes/copy_sources.h"
#include "compiler/passes/copy_wants.h"
#include "compiler/passes/placement.h"
#include "program/primitives/control.h"
#include "program/primitives/placement.h"

namespace oarlock::passes {
namespace {

using ir::Block;
using ir::kAnywhere;
using ir::Node;
using ir::Val;
using ir::Vals;
using Need = PlacementLog::Need;
using Scope = CopyWants::Scope;
using Want = CopyWants::Want;

class CopyInserter {
 public:
  CopyInserter(ir::Module& module, PlacementLog& log)
      : module_(module),
        log_(log),
        wants_(module),
        sources_(find_copy_sources(module, wants_, log)) {}

  void run() {
    log_.copies.clear();
    rebuild(module_.main);
    for (const auto& [use, device] : wants_.moved_uses()) *use = on_device(*use, device);
  }

 private:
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

  Val on_device(Val value, int32_t device) {
    if (!wants_.knows(value)) return value;
    const std::vector<Want>& wants = wants_[value].wants;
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
    if (wants_.can_repeat(value, want.device)) {
      if (is_first) {
        value->producer->device = want.device;
        return nullptr;
      }
      Node* repeat = new_node(*value->producer, want.device, *value);
      repeat->output()->is_static = value->is_static;
      return repeat;
    }
    if (device_of(value) == kAnywhere) {
      log_copies(value, sources_[value->id], want);
      return new_copy(prim::kToDevice, value, want.device, want.reader);
    }
    Val source = want.device == kHost ? value : on_device(value, kHost);
    log_copies(value, only(device_of(source)), want);
    // The VM remembers the copies that it makes itself, and so makes none twice.
    const bool may_recur = module_.is_folded && source == value &&
                           (wants_[value].later_targets & only(want.device)) != 0;
    return new_copy(may_recur ? prim::kToDevice : prim::kDeviceCopy, source, want.device,
                    want.reader);
  }

  void add_copies(const Vals& values, std::vector<Node*>& nodes) {
    for (Val value : values) {
      CopyWants::Facts& facts = wants_[value];
      for (Want& want : facts.wants) {
        Node* copy = satisfy(value, want, &want == facts.wants.data());
        if (!copy) continue;
        want.copy = copy->output();
        (want.home == facts.scope ? nodes : first_nodes_[want.home]).push_back(copy);
      }
    }
  }

  // Where the first kernel that reads it runs.
  int32_t likely_device(Val value) {
    const std::vector<Want>& wants = wants_[value].wants;
    const auto found = std::ranges::find(wants, Need::kOperand, &Want::need);
    return found == wants.end() ? kHost : found->device;
  }

  // A global that the VM hands on is loaded on the device that will want it, so no run copies it.
  void load_on(int32_t device, Val& value, std::vector<Node*>& nodes) {
    if (device == kHost || !wants_.is_global(value) || value->dtype() == DType::kString) return;
    value = nodes.emplace_back(new_copy(prim::kToDevice, value, device, -1))->output();
  }

  void rebuild_loop(Node& loop, std::vector<Node*>& nodes) {
    Block& body = loop.blocks[0];
    rebuild(body);
    for (size_t i = carried_count(loop) + 1; i < body.results.size(); ++i) {
      log_copies(body.results[i], sources_[body.results[i]->id],
                 {kHost, nullptr, Need::kJoining, origin_of(loop)});
    }
    body.results[0] = on_device(body.results[0], kHost);
    for (size_t i = 0; i < carried_count(loop); ++i) {
      const int32_t device = likely_device(body.parameters[i + 1]);
      Val& first = loop.inputs[i + 2];
      if (wants_.want_of_first(loop, i)) first = on_device(first, device);
      load_on(device, first, nodes);
      Val& next = body.results[i + 1];
      // What the body only passes on stays where the body has put it.
      for (const Want& want : wants_[next].wants) {
        if (!next->producer && want.copy && want.home == &wants_.scope_of(body)) {
          next = want.copy;
          break;
        }
      }
      load_on(device, next, body.nodes);
    }
  }

  void rebuild(Block& block) {
    const Scope& scope = wants_.scope_of(block);
    std::vector<Node*> nodes = std::move(first_nodes_[&scope]);
    add_copies(block.parameters, nodes);
    // A control node ends a region, so these go first.
    std::ranges::stable_partition(nodes,
                                  [](const Node* node) { return node->is(prim::kToDevice); });
    for (Node* node : block.nodes) {
      wants_.for_each_need(*node, scope, [&](Val& value, int32_t device, Need) {
        value = on_device(value, device);
      });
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
  CopyWants wants_;
  const std::vector<DeviceSet> sources_;
  // For each block, the copies of the values of enclosing ones.
  std::unordered_map<const Scope*, std::vector<Node*>> first_nodes_;
};

}  // namespace

void insert_copies(ir::Module& module, PlacementLog& log) { CopyInserter(module, log).run(); }

}  // namespace oarlock::passes
