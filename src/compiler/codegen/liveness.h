// When each value is last needed.
#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/ir/ir.h"

namespace oarlock::codegen {

// A value's last use is a position in the block that defines it. A use inside a nested block counts
// as one by the node that holds that block, and a block's results are used after its last node.
class Liveness {
 public:
  Liveness(const ir::Module& module, const ir::Block& body);

  // -1 if it is never used.
  int32_t last_use(ir::Val value) const { return facts_[value->id].last_use; }
  bool is_defined_in(ir::Val value, const ir::Block& block) const {
    return facts_[value->id].block == &block;
  }

 private:
  struct Facts {
    const ir::Block* block = nullptr;
    int32_t depth = 0;
    int32_t last_use = -1;
  };

  void scan(const ir::Block& block);

  std::vector<Facts> facts_;
  std::vector<int32_t> positions_;  // In each open block, outermost first.
};

}  // namespace oarlock::codegen
