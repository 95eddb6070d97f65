// Views cost nothing until something cannot take their strides. Then one kernel, the copy, serves
// for every transpose, slice and broadcast, and for any chain of them.
#include <algorithm>
#include <unordered_set>

#include "compiler/passes/passes.h"
#include "compiler/passes/views.h"
#include "program/primitives/image.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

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
    for (Val result : module_.main.results) facts_[result->id].needs_copy |= pins_memory(result);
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
    return !((user.is(prim::kMap) || user.is(prim::kAssembledConv)) && facts.is_turned);
  }

  // The VM gives a result on the host memory of its own. On a device, that takes a kernel.
  bool pins_memory(Val result) const {
    if (device_of(result) == kHost) return false;
    for (const Node* view = result->producer; view && view->op.primitive->has(kIsView);
         view = view->inputs[0]->producer) {
      Val source = view->inputs[0];
      if (facts_[source->id].needs_copy) break;
      if (view->is(prim::kSlice) || source->constant || prepared_.contains(source)) return true;
    }
    return false;
  }

  // As code generation has it.
  bool ends_region(const Node& node) const {
    const auto is_prepared = [&](Val output) { return prepared_.contains(output); };
    return node.op.primitive->has(kIsControl) || std::ranges::any_of(node.outputs, is_prepared);
  }

  void describe_view(const Node& view) {
    const Facts& input = facts_[view.inputs[0]->id];
    const bool inherits = input.is_strided && !input.needs_copy;
    const bool is_dense = keeps_density(view.op, view.inputs[0]->shape(), view.output()->shape());
    facts_[view.output()->id] = {region_, inherits || !is_dense,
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
    copy->device = view.device;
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
