// (x w + bias) * scale + shift is x (w * scale) + (bias * scale + shift). The new weights and bias
// are ordinary nodes on constants, so they end up in `prepare` and nothing is baked in.
//
// The same goes for a group norm, (x - mean) * factor + bias, whose factor has one element for each
// channel of an image. There the scale and the shift need not be constant.
#include "compiler/passes/biased_product.h"
#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/image.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

bool is_per_channel(Val value, Val result) {
  return value->is_static && is_vector_along(value, result, result->rank() - 1);
}

const Node* as_product(const Rewriter& rewriter, Val value) {
  const Node* node = rewriter.sole(value, prim::kConv);
  if (!node) node = rewriter.sole(value, prim::kMatMul);
  if (!node) node = rewriter.sole(value, prim::kIntegerConv);
  return node && node->inputs[1]->is_static && !value->is_static && is_float(value->dtype())
             ? node
             : nullptr;
}

Val fold_scale(Rewriter& rewriter, Val value, Val scale) {
  const BiasedProduct linear = as_biased_product(rewriter, value, as_product, is_per_channel);
  if (!linear.product || !is_per_channel(scale, value)) return nullptr;
  ir::Builder& b = rewriter.b;
  const Node& old = *linear.product;
  scale = b.reshape(scale, {value->dim(-1)});
  Val bias = linear.bias ? b.mul(linear.bias, scale) : nullptr;
  b.origins = old.origins;
  // The last axis of the weights is the output channel. Integer weights have their scales apart.
  Vals inputs = old.inputs;
  Val& scaled = inputs[old.is(prim::kIntegerConv) ? prim::IntegerMatMulInput::kScales : 1];
  scaled = b.mul(scaled, scale);
  Val product = b.apply(*old.op.primitive, std::move(inputs), old.attributes(), old.dims);
  return bias ? b.add(product, bias) : product;
}

Val fold_shift(Rewriter& rewriter, Val value, Val shift) {
  const BiasedProduct linear = as_biased_product(rewriter, value, as_product, is_per_channel);
  if (!linear.bias || !is_per_channel(shift, value)) return nullptr;
  return rewriter.b.add(linear.product->output(), rewriter.b.add(linear.bias, shift));
}

// centered * factor + bias, of which the bias is optional.
struct Standardized {
  Val centered = nullptr;
  Val factor = nullptr;
  Val bias = nullptr;
};

// Whether it is the same for all pixels of an image.
bool is_like_moments(Val value, Val image) {
  if (value->rank() > image->rank()) return false;
  for (int axis = -value->rank(); axis < 0; ++axis) {
    const bool may_vary = axis == -1 || axis == -image->rank();
    if (value->dim(axis) != 1 && !(may_vary && value->dim(axis) == image->dim(axis))) return false;
  }
  return true;
}

Standardized as_standardized(const Rewriter& rewriter, Val value) {
  const auto operands_of = [&](Val result, ScalarOp op) -> std::pair<Val, Val> {
    const auto call = rewriter.sole(result, prim::kMap) ? as_scalar_call(result, op) : std::nullopt;
    if (!call || !(*call)[0].value || !(*call)[1].value ||
        !is_like_moments((*call)[1].value, (*call)[0].value)) {
      return {};
    }
    return {(*call)[0].value, (*call)[1].value};
  };
  const auto [scaled, bias] = operands_of(value, ScalarOp::kAdd);
  const auto [centered, factor] = operands_of(scaled ? scaled : value, ScalarOp::kMul);
  Val mean = centered ? operands_of(centered, ScalarOp::kSub).second : nullptr;
  return mean && mean->produced_by(prim::kGroupMoments) ? Standardized{centered, factor, bias}
                                                        : Standardized{};
}

Val fold_into_factor(Rewriter& rewriter, Val value, Val scale) {
  const auto [centered, factor, bias] = as_standardized(rewriter, value);
  if (!centered || !is_like_moments(scale, value)) return nullptr;
  ir::Builder& b = rewriter.b;
  Val scaled = b.mul(centered, b.mul(factor, scale));
  return bias ? b.add(scaled, b.mul(bias, scale)) : scaled;
}

Val fold_into_bias(Rewriter& rewriter, Val value, Val shift) {
  const auto [centered, factor, bias] = as_standardized(rewriter, value);
  if (!bias || !is_like_moments(shift, value)) return nullptr;
  ir::Builder& b = rewriter.b;
  Val scaled = b.mul(centered, factor);
  return b.add(scaled, b.add(bias, shift));
}

Val fold_step(Rewriter& rewriter, const Node& node) {
  using Fold = Val (*)(Rewriter&, Val, Val);
  constexpr std::pair<ScalarOp, Fold> kFolds[] = {{ScalarOp::kMul, fold_scale},
                                                  {ScalarOp::kAdd, fold_shift},
                                                  {ScalarOp::kMul, fold_into_factor},
                                                  {ScalarOp::kAdd, fold_into_bias}};
  for (const auto& fold : kFolds) {
    const auto attempt = [&](Val x, Val operand) { return fold.second(rewriter, x, operand); };
    if (Val folded = match_either_way(node.output(), fold.first, attempt)) return folded;
  }
  return nullptr;
}

}  // namespace

void fold_channel_scales(ir::Module& module) { Rewriter::run(module, &fold_step); }

}  // namespace oarlock::passes
