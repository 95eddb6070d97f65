// softmax(scale * q k^T + mask) v, wherever the scale is applied and however many masks are added.
#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

constexpr int kRank = 4;

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  Vals masks;
  Dims heads;  // [B, H], if the product has those as one axis but the masks do not.
};

// Whether `merged` is `whole` with its batch and heads as one axis.
bool merges_heads(Val merged, Val whole) {
  return whole->rank() == kRank &&
         merged->shape() == Dims{whole->dim(0) * whole->dim(1), whole->dim(2), whole->dim(3)};
}

Val strip_scales(ir::Module& module, Val value, double& scale) {
  constexpr int kMostScales = 3;
  for (int count = 0; count < kMostScales; ++count) {
    const auto scaled = as_scaled(module, value);
    if (!scaled) break;
    value = scaled->first;
    scale *= scaled->second;
  }
  return value;
}

// Every step must have no other user: otherwise the scores would be needed in memory anyway.
std::optional<Scores> match_scores(Rewriter& rewriter, Val value, int masks_allowed) {
  if (const auto sum = as_scalar_call(value, ScalarOp::kAdd)) {
    if (!rewriter.sole(value, prim::kMap) || masks_allowed == 0 || !(*sum)[0].value ||
        !(*sum)[1].value)
      return {};
    for (int side = 0; side < 2; ++side) {
      std::optional<Scores> scores = match_scores(rewriter, (*sum)[side].value, masks_allowed - 1);
      if (!scores) continue;
      scores->masks.push_back((*sum)[1 - side].value);
      return scores;
    }
    return {};
  }
  Scores scores;
  if (value->uses != 1) return {};
  if (const Node* split = rewriter.sole(value, prim::kReshape);
      split && merges_heads(split->inputs[0], value)) {
    scores.heads = {value->dim(0), value->dim(1)};
    value = split->inputs[0];
    if (value->uses != 1) return {};
  }
  scores.product =
      rewriter.sole(strip_scales(rewriter.b.module(), value, scores.scale), prim::kMatMul);
  if (!scores.product || scores.product->inputs.size() != 2) return {};
  return scores;
}

// Batched products take heads and batch as one axis, which is split only to add the masks.
std::optional<Scores> match_softmax_input(Rewriter& rewriter, Val value) {
  constexpr int kMostMasks = 2;
  const Node* merge = rewriter.sole(value, prim::kReshape);
  std::optional<Scores> scores =
      match_scores(rewriter, merge ? merge->inputs[0] : value, kMostMasks);
  if (!scores || scores->heads.empty()) return merge ? std::nullopt : scores;
  const bool comes_back = merge && merge->inputs[0]->rank() == kRank &&
                          value->shape() == scores->product->output()->shape();
  return comes_back ? scores : std::nullopt;
}

// p, if the value is where(p != p, 0, p), which exporters add for rows that are masked whole.
Val strip_nan_guard(Rewriter& rewriter, Val value) {
  const auto select = as_scalar_call(value, ScalarOp::kSelect);
  if (!select || !rewriter.sole(value, prim::kMap)) return nullptr;
  const auto negation = as_scalar_call((*select)[0].value, ScalarOp::kNot);
  const auto equal =
      as_scalar_call(negation ? (*negation)[0].value : (*select)[0].value, ScalarOp::kEqual);
  Val weights = (*select)[negation ? 2 : 1].value;
  const bool matches = equal && weights && (*equal)[0].value == weights &&
                       (*equal)[1].value == weights && weights->uses == 3 &&
                       weights->shape() == value->shape() &&
                       (*select)[negation ? 1 : 2].is(rewriter.b.module(), 0);
  return matches ? weights : nullptr;
}

// The heads [B, G, K, D] that were each repeated to give this, or else the value itself.
Val strip_repeated_heads(ir::Builder& b, Val value) {
  const Node* merge = value->produced_by(prim::kReshape);
  const Node* repeat = merge ? merge->inputs[0]->produced_by(prim::kBroadcast) : nullptr;
  if (!repeat || repeat->dims.size() != kRank + 1) return value;
  const Dims& all = repeat->dims;
  if (repeat->inputs[0]->shape() != Dims{all[0], all[1], 1, all[3], all[4]} ||
      value->shape() != Dims{all[0], all[1] * all[2], all[3], all[4]}) {
    return value;
  }
  return b.squeeze(repeat->inputs[0], {2});
}

Dims at_full_rank(Dims shape) {
  shape.insert(shape.begin(), kRank - shape.size(), 1);
  return shape;
}

Val recognize(Rewriter& rewriter, const Node& node) {
  Val result = node.output();
  if (!node.is(prim::kMatMul) || result->dtype() != DType::kFloat32 || result->rank() > kRank ||
      result->is_static)
    return nullptr;
  Val guarded = strip_nan_guard(rewriter, node.inputs[0]);
  const Node* softmax = guarded && rewriter.is_local(guarded)
                            ? guarded->produced_by(prim::kSoftmax)
                            : rewriter.sole(node.inputs[0], prim::kSoftmax);
  if (!softmax || softmax->attributes().flag("log") ||
      softmax->attributes().integer("axis") != softmax->output()->rank() - 1)
    return nullptr;
  std::optional<Scores> scores = match_softmax_input(rewriter, softmax->inputs[0]);
  if (!scores) return nullptr;

  ir::Builder& b = rewriter.b;
  const auto widen = [&](Val value) { return b.reshape(value, at_full_rank(value->shape())); };
  Val q = strip_scales(b.module(), scores->product->inputs[0], scores->scale);
  Val k = strip_scales(b.module(), scores->product->inputs[1], scores->scale);
  Val v = node.inputs[1];
  // A mask could stretch a single key over many values, which attention does not.
  const bool keys_agree = k->dim(-1) == v->dim(-2) || k->dim(-1) == softmax->output()->dim(-1);
  if (!keys_agree || !std::isnormal(static_cast<float>(scores->scale))) return nullptr;
  // Heads that were merged with the batch, at the price of a copy, are read where they were.
  Dims heads = scores->heads;
  if (const Node* merge = q->produced_by(prim::kReshape);
      merge && scores->masks.empty() && merges_heads(q, merge->inputs[0])) {
    heads = {merge->inputs[0]->dim(0), merge->inputs[0]->dim(1)};
  }
  const auto has_all_heads = [&](Val x) { return x->rank() == 3 && x->dim(0) == product(heads); };
  Dims shape = at_full_rank(result->shape());
  if (!heads.empty() && std::ranges::all_of(Vals{q, k, v}, has_all_heads)) {
    for (Val* x : {&q, &k, &v})
      *x = b.reshape(*x, {heads[0], heads[1], (*x)->dim(1), (*x)->dim(2)});
    std::ranges::copy(heads, shape.begin());
  } else if (!scores->heads.empty()) {
    return nullptr;
  }
  k = widen(b.move_axis(k, -1, -2));
  v = widen(v);

  Dim key_heads = shape[1];
  if (Val shared_k = strip_repeated_heads(b, k), shared_v = strip_repeated_heads(b, v);
      k->dim(1) == key_heads && v->dim(1) == key_heads && shared_k->dim(1) == shared_v->dim(1)) {
    k = shared_k;
    v = shared_v;
    key_heads = k->dim(1);
  }
  Vals inputs{b.broadcast(widen(q), {shape[0], shape[1], shape[2], q->dim(-1)}),
              b.broadcast(k, {shape[0], key_heads, k->dim(2), k->dim(3)}),
              b.broadcast(v, {shape[0], key_heads, v->dim(2), v->dim(3)})};
  const Vals& masks = scores->masks;
  if (!masks.empty()) inputs.push_back(masks.size() == 1 ? masks[0] : b.add(masks[0], masks[1]));
  Attributes attributes{{"scale", scores->scale}};
  if (guarded) attributes.set("zero_nan_rows", int64_t{1});
  b.origins = scores->product->origins;
  Val heads_last = b.apply(prim::kAttention, std::move(inputs), std::move(attributes));
  return b.reshape(b.move_axis(heads_last, 2, 1), result->shape());
}

}  // namespace

void recognize_attention(ir::Module& module) { Rewriter::run(module, &recognize); }

}  // namespace oarlock::passes
