// The forward sweep that most passes are.
//
// A rule sees each node after those before it have been rewritten, looks back through its inputs,
// and may build a replacement in its place. Use counts stay exact throughout, and whatever a
// replacement leaves unused is removed at once. A replacement is built on the node's device, and
// dropped if that lacks a kernel for it.
#pragma once

#include "compiler/ir/builder.h"

namespace oarlock::passes {

using ir::Node;
using ir::Val;
using ir::Vals;

class Rewriter {
 public:
  // Gives what replaces the node's first output, or null to keep the node. If the node has further
  // outputs, those of the replacement's producer, past any views, replace them.
  using Rule = FunctionRef<Val(Rewriter&, Node&)>;

  static void run(ir::Module& module, Rule rule);

  // Builds just before the node at hand, in its name.
  ir::Builder b;

  // The producer of a value, if it is of that primitive, is in this block, and has no other user:
  // then folding it into the node at hand moves no work into a loop and repeats none.
  Node* sole(Val value, const Primitive& primitive) const;
  bool is_local(Val value) const { return value->producer && value->producer->owner == &block_; }
  // Whether an earlier node's outputs can be used here.
  bool can_see(const Node& node) const;

 private:
  Rewriter(ir::Module& module, ir::Block& block, const Rewriter* parent)
      : b(module, nodes_), block_(block), parent_(parent) {}

  void sweep(Rule rule);
  bool is_supported_from(size_t first_new) const;
  void replace(Node& node, Val replacement, size_t first_new);
  void remove_if_unused(Node* node, ir::Origins* heir);

  ir::Block& block_;
  const Rewriter* parent_;
  std::vector<Node*> nodes_;
};

}  // namespace oarlock::passes
