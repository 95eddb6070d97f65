// Views cost nothing until something cannot take their strides. Then one kernel, the copy, serves
// for every transpose, slice and broadcast, and for any chain of them.
#include <algorithm>
#include <unordered_set>

#include "compiler/passes/passes.h"
#include "compiler/passes/views.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

// Whether the view of a dense tensor is dense, whatever the symbols are.
bool keeps_density(const Node& view) {
  const Val input = view.inputs[0];
  const Val output = view.output();
  if (view.is(prim::kReshape)) return true;
  if (view.is(prim::kBroadcast)) return input->type.count() == output->type.count();
  if (view.is(prim::kTranspose))
    return moves_nothing(input->shape(), view.attributes().ints("perm"));
  // A slice: sizes of 1, then one run of consecutive indices, then whole axes.
  bool leading = true;
  for (int axis = 0; axis < output->rank(); ++axis) {
    const Dim& size = output->dim(axis);
    if (size != 1 && view.attributes().ints("steps")[axis] != 1) return false;
    if (!leading && size != input->dim(axis)) return false;
    leading = leading && size == 1;
  }
  return true;
}

bool turns_last_axis(const Node& view) {
  if (!view.is(prim::kTranspose)) return false;
  return view.attributes().ints("perm").back() != view.output()->rank() - 1;
}

class ViewMaterializer {
 public:
  explicit ViewMaterializer(ir::Module& module) : module_(module), facts_(module.value_count()) {}

  void run() {
    for (Val result : module_.prepare.results) prepared_.insert(result);
    find_copies(module_.prepare);
    // The results of `prepare` are dense by the time that `main` sees them.
    for (Val result : module_.prepare.results) facts_[result->id].is_strided = false;
    find_copies(module_.main);
    insert_copies(module_.prepare);
    insert_copies(module_.main);
  }

 private:
  struct Facts {
    int32_t region = -1;
    bool is_strided = false;
    bool is_turned = false;  // Its last axis is not the one that is contiguous in memory.
    bool needs_copy = false;
    Val copy = nullptr;
  };

  bool takes_as_it_is(const Node& user, size_t input) const {
    const Facts& facts = facts_[user.inputs[input]->id];
    if (!facts.is_strided) return true;
    // Only dense tensors pass through registers.
    if (facts.region != region_ || !user.op.primitive->takes_strides(input)) return false;
    if (user.is(prim::kMatMul)) return input == 0 || !user.attributes().has("packed_columns");
    // A blocked transpose and then a plain loop beat a loop that gathers.
    return !(user.is(prim::kMap) && facts.is_turned);
  }

  // As code generation has it.
  bool ends_region(const Node& node) const {
    const auto is_prepared = [&](Val output) { return prepared_.contains(output); };
    return node.op.primitive->has(kIsControl) || std::ranges::any_of(node.outputs, is_prepared);
  }

  void describe_view(const Node& view) {
    const Facts& input = facts_[view.inputs[0]->id];
    const bool inherits = input.is_strided && !input.needs_copy;
    facts_[view.output()->id] = {region_, inherits || !keeps_density(view),
                                 (inherits && input.is_turned) || turns_last_axis(view)};
  }

  void find_copies(const ir::Block& block) {
    ++region_;
    for (const Node* node : block.nodes) {
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (!takes_as_it_is(*node, i)) facts_[node->inputs[i]->id].needs_copy = true;
      }
      for (const ir::Block& inner : node->blocks) find_copies(inner);
      if (node->op.primitive->has(kIsView)) describe_view(*node);
      if (ends_region(*node)) ++region_;
    }
    for (Val result : block.results) facts_[result->id].needs_copy |= facts_[result->id].is_strided;
    ++region_;
  }

  // Once there is a copy, every user reads that: it is dense, and lets the view's source die.
  void insert_copies(ir::Block& block) {
    const auto prefer_copies = [&](ir::Vals& values) {
      for (Val& value : values) {
        if (facts_[value->id].copy) value = facts_[value->id].copy;
      }
    };
    std::vector<Node*> nodes;
    for (Node* node : block.nodes) {
      prefer_copies(node->inputs);
      for (ir::Block& inner : node->blocks) insert_copies(inner);
      nodes.push_back(node);
      if (node->op.primitive->has(kIsView) && facts_[node->output()->id].needs_copy) {
        nodes.push_back(make_copy(*node));
      }
    }
    prefer_copies(block.results);
    block.nodes = std::move(nodes);
  }

  Node* make_copy(const Node& view) {
    Node* copy = module_.new_node();
    copy->op.primitive = &prim::kCopy;
    copy->inputs = {view.output()};
    copy->origins = view.origins;
    copy->outputs = {module_.new_value(view.output()->type)};
    copy->output()->producer = copy;
    copy->output()->is_static = view.output()->is_static;
    facts_[view.output()->id].copy = copy->output();
    return copy;
  }

  ir::Module& module_;
  std::vector<Facts> facts_;
  std::unordered_set<Val> prepared_;
  int32_t region_ = 0;
};

}  // namespace

void materialize_views(ir::Module& module) { ViewMaterializer(module).run(); }

}  // namespace oarlock::passes
