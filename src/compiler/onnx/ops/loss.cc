// Classification losses.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"
#include "compiler/onnx/ops/widening.h"
#include "program/primitives/indexing.h"

namespace oarlock::onnx {
namespace {

// From wide log-probabilities [N, C, D...], with the node's targets [N, D...] and class weights.
Val negative_log_likelihood(NodeContext& c, Val scores) {
  Builder& b = c.b;
  Dims shape = scores->shape();
  shape.erase(shape.begin() + 1);
  Val targets = b.cast(with_shape(b, c.input(1), shape, "the targets"), DType::kInt64);
  Val is_ignored = c.has("ignore_index") ? b.equal(targets, b.from_dim(c.integer("ignore_index")))
                                         : b.full(shape, DType::kBool, 0);
  targets = checked_below(b, b.where(is_ignored, 0, targets), scores->dim(1), "target");

  Val weights = c.has_input(2) ? b.gather(wide_input(c, 2, {scores->dim(1)}), targets, 0)
                               : b.scalar(scores->dtype(), 1);
  Val picked =
      b.apply(prim::kGatherElements, {scores, b.unsqueeze(targets, {1})}, {{"axis", int64_t{1}}});
  Val losses =
      b.where(is_ignored, 0, b.mul(b.map(ScalarOp::kNeg, {b.squeeze(picked, {1})}), weights));

  const std::string reduction = choice(c, "reduction", {"mean", "sum", "none"});
  const auto total = [&](Val x) { return b.reduce("sum", x, axis_range(0, x->rank()), false); };
  if (reduction == "none") return losses;
  if (reduction == "sum") return total(losses);
  return b.div(total(losses), total(b.where(is_ignored, 0, weights)));
}

Vals lower_negative_log_likelihood(NodeContext& c) {
  Val x = input_of_rank_at_least(c, 0, 2);
  return {c.b.cast(negative_log_likelihood(c, widen(c.b, x)), x->dtype())};
}

Vals lower_softmax_cross_entropy(NodeContext& c) {
  Val x = input_of_rank_at_least(c, 0, 2);
  Val scores = c.b.softmax(widen(c.b, x), 1, true);
  return {c.b.cast(negative_log_likelihood(c, scores), x->dtype()), c.b.cast(scores, x->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"NegativeLogLikelihoodLoss", lower_negative_log_likelihood, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", lower_softmax_cross_entropy, "ignore_index reduction"},
};

}  // namespace

OperatorRows loss_operators() { return kRows; }

}  // namespace oarlock::onnx
