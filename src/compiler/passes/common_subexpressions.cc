#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace oarlock::passes {
namespace {

Digest digest_of(const Node& node) {
  Hasher hasher;
  hasher.add(node.op.primitive).add(node.inputs.size());
  for (Val input : node.inputs) hasher.add(input->id);
  node.attributes().hash_into(hasher);
  for (const Dim& dim : node.dims) hasher.add(dim.digest());
  return hasher.finish();
}

}  // namespace

void eliminate_common_subexpressions(ir::Module& module) {
  std::unordered_map<Digest, const Node*, DigestHash> seen;
  Rewriter::run(module, [&](Rewriter& rewriter, Node& node) -> Val {
    const Node*& earlier = seen[digest_of(node)];
    if (earlier && rewriter.can_see(*earlier)) return earlier->output();
    earlier = &node;
    return nullptr;
  });
}

}  // namespace oarlock::passes
