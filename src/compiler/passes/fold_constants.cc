// Constant folding does not compute: it moves the nodes into `prepare`. So the program still says
// how each prepared tensor comes from the weights, and can be given others.
#include <algorithm>

#include "base/math.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::Val;

// A result may be this many times as large as its operands, and this much larger still. Beyond that
// it is cheaper to compute in each run than to keep.
constexpr int64_t kMostGrowth = 16;
constexpr int64_t kFreeBytes = int64_t{64} << 20;
// Step by step that could still come to any size, and opening a session cannot be stopped. So all
// results together, temporaries included, may be this many times the model's constants, and more.
constexpr int64_t kMostGrowthInAll = 256;
constexpr int64_t kFreeBytesInAll = int64_t{2} << 30;

int64_t bytes_of(Val value) {
  return saturating_mul(value->type.count().constant(),
                        static_cast<int64_t>(size_of(value->dtype())));
}

int64_t bytes_of(const ir::Vals& values) {
  int64_t total = 0;
  for (Val value : values) total = saturating_add(total, bytes_of(value));
  return total;
}

bool may_fail(const Node& node) {
  return node.op.primitive->has(kMayFail) ||
         (node.is(prim::kMap) && node.attributes().program("program").may_fail());
}

class ConstantFolder {
 public:
  explicit ConstantFolder(ir::Module& module) : module_(module), facts_(module.value_count()) {
    for (const ir::Constant& constant : module.constants()) {
      const auto bytes = static_cast<int64_t>(constant.tensor.layout.bytes());
      allowance_ = saturating_add(allowance_, saturating_mul(bytes, kMostGrowthInAll));
    }
  }

  void run() {
    scan(module_.main, false);
    // The largest first, so that their temporaries are gone before most weights are resident.
    std::ranges::stable_sort(wanted_, std::greater(), [](Val value) { return bytes_of(value); });
    for (Val value : wanted_) module_.prepare.results.push_back(copy_to_prepare(value));
    redirect(module_.main);
    module_.is_folded = true;
  }

 private:
  struct Facts {
    bool is_foldable = false;
    bool is_wanted = false;  // By something that stays.
    Val copy = nullptr;
  };

  bool is_foldable(Val value) const { return value->constant || facts_[value->id].is_foldable; }

  bool can_fold(const Node& node, bool is_conditional) const {
    return node.is_pure() && node.output()->is_static && !(is_conditional && may_fail(node)) &&
           std::ranges::all_of(node.inputs, [&](Val input) { return is_foldable(input); }) &&
           bytes_of(node.outputs) <=
               saturating_add(saturating_mul(bytes_of(node.inputs), kMostGrowth), kFreeBytes);
  }

  // Whether its results fit into what is left. Any view but a broadcast may have to be copied.
  bool afford(const Node& node) {
    if (bytes_of(node.outputs) > allowance_) return false;
    if (!node.is(prim::kBroadcast)) allowance_ -= bytes_of(node.outputs);
    return true;
  }

  void want(Val value) {
    // A broadcast stays the view that it is.
    while (const Node* broadcast = value->produced_by(prim::kBroadcast))
      value = broadcast->inputs[0];
    Facts& facts = facts_[value->id];
    if (facts.is_foldable && !std::exchange(facts.is_wanted, true)) wanted_.push_back(value);
  }

  void scan(const ir::Block& block, bool is_conditional) {
    for (const Node* node : block.nodes) {
      if (can_fold(*node, is_conditional) && afford(*node)) {
        for (Val output : node->outputs) facts_[output->id].is_foldable = true;
        continue;
      }
      for (Val input : node->inputs) want(input);
      for (const ir::Block& inner : node->blocks) scan(inner, true);
    }
    for (Val result : block.results) want(result);
  }

  Val copy_of(Val value) const { return value->constant ? value : facts_[value->id].copy; }

  Val copy_to_prepare(Val root) {
    ir::Vals pending{root};
    while (!pending.empty()) {
      if (copy_of(pending.back())) {
        pending.pop_back();
        continue;
      }
      const Node& node = *pending.back()->producer;
      const size_t before = pending.size();
      std::ranges::copy_if(node.inputs, std::back_inserter(pending),
                           [&](Val input) { return !copy_of(input); });
      if (pending.size() > before) continue;

      Node* copy = module_.prepare.nodes.emplace_back(module_.new_node());
      *copy = node;
      copy->device = kHost;
      for (Val& input : copy->inputs) input = copy_of(input);
      for (Val& output : copy->outputs) {
        output = facts_[output->id].copy = module_.new_value(output->type);
        output->producer = copy;
      }
    }
    return copy_of(root);
  }

  void redirect(ir::Block& block) {
    const auto to_prepared = [&](ir::Vals& values) {
      for (Val& value : values) {
        if (facts_[value->id].is_wanted) value = copy_of(value);
      }
    };
    for (Node* node : block.nodes) {
      to_prepared(node->inputs);
      for (ir::Block& inner : node->blocks) redirect(inner);
    }
    to_prepared(block.results);
  }

  ir::Module& module_;
  std::vector<Facts> facts_;
  ir::Vals wanted_;
  int64_t allowance_ = kFreeBytesInAll;
};

}  // namespace

void fold_constants(ir::Module& module) { ConstantFolder(module).run(); }

}  // namespace oarlock::passes
