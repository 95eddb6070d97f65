#include "compiler/passes/copy_wants.h"

#include <algorithm>
#include <string_view>

#include "program/primitives/control.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

using ir::Block;
using ir::kAnywhere;
using ir::Node;
using ir::Val;

// Whether it is certainly a tensor that a device can hold, and no shape.
bool is_device_data(Val value) {
  const Type& type = value->type;
  if (type.is_ranked_tensor()) return type.dtype != DType::kString && !is_shape_like(value);
  return type.kind == TypeKind::kTensor && is_float(type.dtype);
}

}  // namespace

CopyWants::CopyWants(ir::Module& module)
    : module_(module),
      facts_(module.value_count()),
      prepared_(module.prepare.results.begin(), module.prepare.results.end()) {
  find_wants(module.main, nullptr, false);
  for (Val result : module.main.results) facts_[result->id].later_targets |= only(kHost);
}

bool CopyWants::is_global(Val value) const {
  return value->constant || prepared_.contains(value) || (value->is_static && !module_.is_folded);
}

bool CopyWants::is_repeatable(const Node& node) const {
  return node.is(prim::kFromDims) ||
         (node.is(prim::kBroadcast) && node.output()->is_static && is_global(node.inputs[0]));
}

bool CopyWants::can_repeat(Val value, int32_t device) const {
  const Node* node = value->producer;
  return node && is_repeatable(*node) && is_supported(module_, *node, device);
}

// A deferred function moves its own arguments. But the caller can share a copy with other
// readers, or make it outside a loop.
void CopyWants::for_each_deferred_need(Node& node, const Scope& scope, Visit visit) {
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

void CopyWants::for_each_need(Node& node, const Scope& scope, Visit visit) {
  if (node.is(prim::kDeferred)) return for_each_deferred_need(node, scope, visit);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.op.primitive->has(kIsControl)) {
      visit(node.inputs[i], node.device, Need::kOperand);
    } else if (const auto need = host_need(node, i)) {
      visit(node.inputs[i], kHost, *need);
    }
  }
}

void CopyWants::want(Val value, Want wanted) {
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

const CopyWants::Want* CopyWants::want_of_first(const Node& loop, size_t carried) const {
  const std::vector<Want>& wants = facts_[loop.blocks[0].parameters[carried + 1]->id].wants;
  return wants.size() == 1 ? wants.data() : nullptr;
}

void CopyWants::find_loop_wants(const Node& loop, Scope* outside, Scope* body) {
  want(loop.blocks[0].results[0], {kHost, body, Need::kControl, origin_of(loop)});
  for (size_t i = 0; i < carried_count(loop); ++i) {
    if (const Want* first = want_of_first(loop, i))
      want(loop.inputs[i + 2], {first->device, outside, first->need, first->reader});
  }
}

bool CopyWants::is_loop_invariant(Val value, const Scope* scope) const {
  for (; scope != facts_[value->id].scope; scope = scope->parent) {
    if (scope->is_loop) return true;
  }
  return false;
}

// An If, a sequence or an optional may only hand on what comes from outside a loop. That goes to
// the device beforehand, or else every trip would copy it.
void CopyWants::want_origins(Val value, const Want& wanted) {
  ir::Vals pending{value};
  const auto follow = [&](Val& use, Scope* scope) {
    if (is_global(use) || use->dtype() == DType::kUnknown || use->dtype() == DType::kString) return;
    if (!is_loop_invariant(use, scope)) return pending.push_back(use);
    moved_uses_.emplace(&use, wanted.device);
    want(use, {wanted.device, scope, wanted.need, wanted.reader});
  };
  while (!pending.empty()) {
    Val handed = pending.back();
    pending.pop_back();
    Node* node = handed->producer;
    if (!node || !node->op.primitive->has(kIsControl) || !followed_.insert(handed).second) continue;
    if (node->is(prim::kIf)) {
      const auto index = std::ranges::find(node->outputs, handed) - node->outputs.begin();
      for (Block& branch : node->blocks) {
        if (index < std::ssize(branch.results)) follow(branch.results[index], &scopes_[&branch]);
      }
    } else if (calls(*node, {"sequence.at", "optional.get"})) {
      follow(node->inputs[0], facts_[handed->id].scope);
    }
  }
}

void CopyWants::note_handed_on(const Node& control) {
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

CopyWants::Scope* CopyWants::find_wants(Block& block, Scope* parent, bool is_loop) {
  Scope* scope = &scopes_[&block];
  *scope = {parent, parent ? parent->depth + 1 : 0, is_loop};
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

}  // namespace oarlock::passes
