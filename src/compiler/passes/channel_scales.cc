// (x w + bias) * scale + shift is x (w * scale) + (bias * scale + shift). The new weights and bias
// are ordinary nodes on constants, so they end up in `prepare` and nothing is baked in.
#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

struct Linear {
  const Node* product = nullptr;
  Val bias = nullptr;
};

bool is_per_channel(Val value, Val result) {
  return value->is_static && is_vector_along(value, result, result->rank() - 1);
}

// In both, the last axis of the weights is the output channel.
const Node* as_product(const Rewriter& rewriter, Val value) {
  const Node* node = rewriter.sole(value, prim::kConv);
  if (!node) node = rewriter.sole(value, prim::kMatMul);
  return node && node->inputs[1]->is_static && !value->is_static && is_float(value->dtype())
             ? node
             : nullptr;
}

Linear as_linear(const Rewriter& rewriter, Val value) {
  Linear linear{as_product(rewriter, value)};
  if (!rewriter.sole(value, prim::kMap)) return linear;
  linear.bias = match_either_way(value, ScalarOp::kAdd, [&](Val sum, Val bias) -> Val {
    linear.product = is_per_channel(bias, sum) ? as_product(rewriter, sum) : nullptr;
    return linear.product ? bias : nullptr;
  });
  return linear;
}

Val fold_scale(Rewriter& rewriter, Val value, Val scale) {
  const Linear linear = as_linear(rewriter, value);
  if (!linear.product || !is_per_channel(scale, value)) return nullptr;
  ir::Builder& b = rewriter.b;
  const Node& old = *linear.product;
  scale = b.reshape(scale, {value->dim(-1)});
  Val bias = linear.bias ? b.mul(linear.bias, scale) : nullptr;
  b.origins = old.origins;
  Val product = b.apply(*old.op.primitive, {old.inputs[0], b.mul(old.inputs[1], scale)},
                        old.attributes(), old.dims);
  return bias ? b.add(product, bias) : product;
}

Val fold_shift(Rewriter& rewriter, Val value, Val shift) {
  const Linear linear = as_linear(rewriter, value);
  if (!linear.bias || !is_per_channel(shift, value)) return nullptr;
  return rewriter.b.add(linear.product->output(), rewriter.b.add(linear.bias, shift));
}

}  // namespace

void fold_channel_scales(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) {
    Val scaled = match_either_way(node.output(), ScalarOp::kMul,
                                  [&](Val x, Val scale) { return fold_scale(rewriter, x, scale); });
    return scaled ? scaled : match_either_way(node.output(), ScalarOp::kAdd, [&](Val x, Val shift) {
      return fold_shift(rewriter, x, shift);
    });
  });
}

}  // namespace oarlock::passes
