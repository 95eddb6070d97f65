#include <algorithm>

#include "compiler/passes/passes.h"
#include "program/dim_expr.h"
#include "program/primitives/control.h"

namespace oarlock::passes {
namespace {

// Walks backwards, so every use of a value or symbol is seen before its definition.
class DeadCodeEliminator {
 public:
  explicit DeadCodeEliminator(const ir::Module& module)
      : live_values_(module.value_count()), live_symbols_(module.symbol_count()) {}

  void sweep(ir::Block& block) {
    need(block.results);
    for (size_t i = block.nodes.size(); i-- > 0;) {
      ir::Node& node = *block.nodes[i];
      node.is_dead = node.is_dead || !is_needed(node);
      if (node.is_dead) continue;
      for (ir::Block& inner : node.blocks) sweep(inner);
      need(node.inputs);
      need(node.dims);
      for (ir::Val output : node.outputs) need(output->shape());
    }
    std::erase_if(block.nodes, [](const ir::Node* node) { return node->is_dead; });
  }

 private:
  bool is_needed(const ir::Node& node) const {
    return node.is(prim::kFail) ||
           std::ranges::any_of(node.outputs,
                               [&](ir::Val value) { return live_values_[value->id]; }) ||
           std::ranges::any_of(node.defines,
                               [&](SymbolId symbol) { return live_symbols_[symbol]; });
  }

  void need(const ir::Vals& values) {
    for (ir::Val value : values) live_values_[value->id] = true;
  }

  void need(const Dims& dims) {
    for (const Dim& dim : dims)
      symbols_.collect(dim, [&](SymbolId symbol) { live_symbols_[symbol] = true; });
  }

  std::vector<bool> live_values_;
  std::vector<bool> live_symbols_;
  SymbolCollector symbols_;
};

}  // namespace

void eliminate_dead_code(ir::Module& module) { DeadCodeEliminator(module).sweep(module.main); }

}  // namespace oarlock::passes
