#include <algorithm>

#include "compiler/ir/ir.h"
#include "program/dim_expr.h"
#include "program/primitives/control.h"

namespace oarlock::ir {
namespace {

// A pass may spell a size differently, so only sizes that are certainly unequal disagree.
bool agree(const Type& a, const Type& b) {
  const auto may_be_equal = [](const Dim& x, const Dim& y) { return is_equal(x, y) != 0; };
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, may_be_equal);
}

class Verifier {
 public:
  explicit Verifier(const Module& module)
      : module_(module), visible_(module.value_count()), bound_(module.symbol_count()) {}

  void run() {
    check_block(module_.prepare);
    for (Val result : module_.prepare.results) visible_[result->id] = true;
    for (Val parameter : module_.main.parameters) {
      for (const Dim& size : parameter->shape()) {
        if (const auto symbol = size.as_symbol()) bound_[*symbol] = true;
      }
    }
    check_block(module_.main);
  }

 private:
  void require(bool holds, std::string_view problem) const {
    if (holds) return;
    const bool named = node_ && !node_->origins.empty();
    fail(ErrorKind::kInternal, "internal error: invalid IR at {} of node '{}': {}",
         node_ ? node_->op.primitive->name : "the start",
         named ? module_.source_names[node_->origins[0]] : "", problem);
  }

  void check_dims(const Dims& dims) {
    for (const Dim& dim : dims) {
      symbols_.collect(
          dim, [&](SymbolId id) { require(bound_[id], "a symbol is used before it is bound"); });
    }
  }

  void define(const Vals& values) {
    for (Val value : values) {
      require(!visible_[value->id] && !value->constant, "a value is defined twice");
      visible_[value->id] = true;
      check_dims(value->shape());
    }
  }

  void use(const Vals& values) const {
    for (Val value : values) {
      require(value->constant || visible_[value->id], "a value is used where it is not defined");
    }
  }

  void check_block(const Block& block) {
    define(block.parameters);
    for (const Node* node : block.nodes) check_node(*node);
    use(block.results);
    for (Val parameter : block.parameters) visible_[parameter->id] = false;
    for (const Node* node : block.nodes) {
      for (Val output : node->outputs) visible_[output->id] = false;
    }
  }

  void check_node(const Node& node) {
    node_ = &node;
    require(!node.is_dead, "a dead node is still in a block");
    use(node.inputs);
    check_dims(node.dims);
    for (const SymbolId symbol : node.defines) bound_[symbol] = true;
    for (const Block& block : node.blocks) check_block(block);
    node_ = &node;
    for (Val output : node.outputs)
      require(output->producer == &node, "an output has another producer");
    define(node.outputs);
    if (node.op.primitive->has(kIsControl)) return check_control(node);
    const auto matches = [](const Type& type, Val output) { return agree(type, output->type); };
    require(std::ranges::equal(infer_types(node), node.outputs, matches),
            "the outputs disagree with the shape rule");
  }

  void check_control(const Node& node) const {
    if (node.is(prim::kIf)) {
      require(node.inputs.size() == 1 && node.blocks.size() == 2, "malformed branch");
      for (const Block& block : node.blocks) {
        const bool fails = !block.nodes.empty() && block.nodes.back()->is(prim::kFail);
        require(fails || block.results.size() == node.outputs.size(),
                "a branch gives too few values");
      }
    } else if (node.is(prim::kLoop)) {
      require(node.blocks.size() == 1 &&
                  node.blocks[0].parameters.size() + 1 == node.inputs.size() &&
                  node.blocks[0].results.size() == node.outputs.size() + 1,
              "malformed loop");
    }
  }

  const Module& module_;
  const Node* node_ = nullptr;
  std::vector<bool> visible_;
  std::vector<bool> bound_;
  SymbolCollector symbols_;
};

}  // namespace

void verify(const Module& module) { Verifier(module).run(); }

}  // namespace oarlock::ir
