#include "compiler/passes/rewriter.h"

#include <algorithm>

#include "compiler/passes/placement.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

void count_uses(const ir::Block& block) {
  for (Val result : block.results) ++result->uses;
  for (const Node* node : block.nodes) {
    for (Val input : node->inputs) ++input->uses;
    std::ranges::for_each(node->blocks, count_uses);
  }
}

void follow_replacements(Vals& values) {
  for (Val& value : values) {
    while (value->replacement) value = value->replacement;
  }
}

// Drops the dead nodes, and leaves the counts at zero for the next pass.
void tidy(ir::Block& block) {
  for (Val result : block.results) result->uses = 0;
  size_t kept = 0;
  for (Node* node : block.nodes) {
    if (node->is_dead) continue;
    block.nodes[kept++] = node;
    for (Val input : node->inputs) input->uses = 0;
    std::ranges::for_each(node->blocks, tidy);
  }
  block.nodes.resize(kept);
}

}  // namespace

void Rewriter::run(ir::Module& module, Rule rule) {
  count_uses(module.main);
  Rewriter(module, module.main, nullptr).sweep(rule);
  tidy(module.main);
}

Node* Rewriter::sole(Val value, const Primitive& primitive) const {
  return value->uses == 1 && is_local(value) ? value->produced_by(primitive) : nullptr;
}

bool Rewriter::can_see(const Node& node) const {
  return !node.is_dead && (node.owner == &block_ || (parent_ && parent_->can_see(node)));
}

void Rewriter::sweep(Rule rule) {
  for (Node* node : block_.nodes) {
    node->owner = &block_;
    follow_replacements(node->inputs);
    for (ir::Block& inner : node->blocks) Rewriter(b.module(), inner, this).sweep(rule);
    const size_t first_new = nodes_.size();
    b.origins = node->origins;
    b.device = node->device;
    Val replacement = node->is_pure() ? rule(*this, *node) : nullptr;
    if (replacement && (b.device == kHost || is_supported_from(first_new))) {
      replace(*node, replacement, first_new);
    } else {
      nodes_.resize(first_new);
      nodes_.push_back(node);
    }
  }
  follow_replacements(block_.results);
  block_.nodes = std::move(nodes_);
}

bool Rewriter::is_supported_from(size_t first_new) const {
  return std::ranges::all_of(std::span(nodes_).subspan(first_new), [&](const Node* node) {
    return node->output()->is_static || node->is(prim::kFromDims) ||
           is_supported(b.module(), *node, node->device);
  });
}

void Rewriter::replace(Node& node, Val replacement, size_t first_new) {
  const std::span created(nodes_.begin() + static_cast<ptrdiff_t>(first_new), nodes_.end());
  for (Node* fresh : created) {
    fresh->owner = &block_;
    for (Val input : fresh->inputs) ++input->uses;
  }
  // A view has no further outputs, so they are those of the node that it looks at.
  const Node* source = replacement->producer;
  while (node.outputs.size() > 1 && source->op.primitive->has(kIsView))
    source = source->inputs[0]->producer;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Val old = node.outputs[i];
    old->replacement = i == 0 ? replacement : source->outputs[i];
    OARLOCK_ASSERT(old->replacement->dtype() == old->dtype() &&
                   old->replacement->rank() == old->rank());
    old->replacement->uses += std::exchange(old->uses, 0);
    if (!old->replacement->name) old->replacement->name = old->name;
  }
  // The last new kernel answers for the nodes that it makes unnecessary.
  const auto is_kernel = [](const Node* fresh) { return !fresh->op.primitive->has(kIsView); };
  const auto heir = std::find_if(created.rbegin(), created.rend(), is_kernel);
  remove_if_unused(&node, heir == created.rend() ? nullptr : &(*heir)->origins);
  for (Node* fresh : created) remove_if_unused(fresh, nullptr);
}

void Rewriter::remove_if_unused(Node* node, ir::Origins* heir) {
  constexpr size_t kMostOrigins = 64;
  std::vector<Node*> pending{node};
  while (!pending.empty()) {
    node = pending.back();
    pending.pop_back();
    const auto is_used = [](Val output) { return output->uses > 0; };
    if (node->is_dead || !node->is_pure() || std::ranges::any_of(node->outputs, is_used)) continue;
    node->is_dead = true;
    for (Val input : node->inputs) {
      if (--input->uses == 0 && input->producer) pending.push_back(input->producer);
    }
    // Fusion replaces a node many times over. Freed now, the memory is reused while it is in cache.
    node->op.attributes = {};
    node->inputs = Vals();
    node->dims = Dims();
    if (!heir || node->op.primitive->has(kIsView)) continue;
    for (const int32_t origin : ir::Origins(node->origins)) {
      if (heir->size() < kMostOrigins && std::ranges::find(*heir, origin) == heir->end())
        heir->push_back(origin);
    }
  }
}

}  // namespace oarlock::passes
