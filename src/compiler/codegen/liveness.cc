#include "compiler/codegen/liveness.h"

namespace oarlock::codegen {

Liveness::Liveness(const ir::Module& module, const ir::Block& body) : facts_(module.value_count()) {
  scan(body);
}

void Liveness::scan(const ir::Block& block) {
  const auto depth = static_cast<int32_t>(positions_.size());
  const auto define = [&](const ir::Vals& values) {
    for (ir::Val value : values) facts_[value->id] = {&block, depth, -1};
  };
  const auto use = [&](const ir::Vals& values) {
    for (ir::Val value : values) {
      Facts& facts = facts_[value->id];
      if (facts.block) facts.last_use = positions_[facts.depth];
    }
  };
  positions_.push_back(0);
  define(block.parameters);
  for (const ir::Node* node : block.nodes) {
    use(node->inputs);
    for (const ir::Block& inner : node->blocks) scan(inner);
    define(node->outputs);
    ++positions_.back();
  }
  use(block.results);
  positions_.pop_back();
}

}  // namespace oarlock::codegen
