#include <bit>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace oarlock::passes {
namespace {

Digest digest_of(const Node& node) {
  Hasher hasher;
  hasher.add(node.op.primitive).add(node.inputs.size());
  if (node.device != kHost && !node.output()->is_static) hasher.add(node.device);
  for (Val input : node.inputs) hasher.add(input->id);
  node.attributes().hash_into(hasher);
  for (const Dim& dim : node.dims) hasher.add(dim.digest());
  return hasher.finish();
}

// Open addressing in one block. For a large graph, a table of linked entries would spend most of
// the pass on cache misses.
class NodeTable {
 public:
  explicit NodeTable(const ir::Block& block) {
    size_t count = 0;
    for_each_node(block, [&](const Node&) { ++count; });
    entries_.resize(std::bit_ceil(count + count / 2 + 1));
  }

  // Null until it is assigned.
  const Node*& operator[](const Digest& digest) {
    for (size_t index = digest.low;; ++index) {
      auto& [key, node] = entries_[index & (entries_.size() - 1)];
      if (!node) key = digest;
      if (key == digest) return node;
    }
  }

 private:
  std::vector<std::pair<Digest, const Node*>> entries_;
};

}  // namespace

void eliminate_common_subexpressions(ir::Module& module) {
  NodeTable seen(module.main);
  Rewriter::run(module, [&](Rewriter& rewriter, Node& node) -> Val {
    const Node*& earlier = seen[digest_of(node)];
    if (earlier && rewriter.can_see(*earlier)) return earlier->output();
    earlier = &node;
    return nullptr;
  });
}

}  // namespace oarlock::passes
