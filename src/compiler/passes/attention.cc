// softmax(q k^T) v, with scales, added masks, selections and regroupings of the leading axes
// between the product and the softmax, in any order.
#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

constexpr int kRank = 4;

// What is done to the scores.
struct Step {
  enum Kind : uint8_t { kScale, kAdd, kSubtract, kKeepWhere, kReplaceWhere };

  Kind kind;
  Val result;
  Term operand;  // The factor, the mask, or what replaces a score.
  Val condition = nullptr;
};

struct Scores {
  const Node* product = nullptr;
  Val temperature = nullptr;  // Optional: a factor for each head, which the queries can take.
  std::vector<Step> steps;
  bool is_regrouped = false;
  bool is_widened = false;  // By a mask that is larger than the scores.
};

Dims leading_axes(Val value) { return {value->shape().begin(), value->shape().end() - 2}; }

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

// x, if the value is x with only its leading axes reshaped.
Val strip_regrouping(Rewriter& rewriter, Val value) {
  const Node* reshape = rewriter.sole(value, prim::kReshape);
  Val x = reshape ? reshape->inputs[0] : nullptr;
  const bool matches = x && x->rank() >= 2 && value->rank() >= 2 && x->dim(-1) == value->dim(-1) &&
                       x->dim(-2) == value->dim(-2) &&
                       product(leading_axes(x)) == product(leading_axes(value));
  return matches ? x : nullptr;
}

// Every step must have no other user: otherwise the scores would be needed in memory anyway.
std::optional<Scores> match_scores(Rewriter& rewriter, Val value, int steps_allowed) {
  if (!value || steps_allowed < 0) return {};
  if (const Node* product = rewriter.sole(value, prim::kMatMul))
    return product->inputs.size() == 2 ? std::optional(Scores{product}) : std::nullopt;
  if (Val x = strip_regrouping(rewriter, value)) {
    std::optional<Scores> scores = match_scores(rewriter, x, steps_allowed - 1);
    if (scores) scores->is_regrouped = true;
    return scores;
  }
  const auto call = rewriter.sole(value, prim::kMap) ? as_scalar_call(value) : std::nullopt;
  if (!call) return {};
  const auto after = [&](Val x, const Step& step) {
    std::optional<Scores> scores = match_scores(rewriter, x, steps_allowed - 1);
    if (!scores) return scores;
    scores->steps.push_back(step);
    scores->is_widened |= x->shape() != value->shape();
    return scores;
  };
  const auto& [a, b, c] = call->terms;
  if (call->op == ScalarOp::kSub) return after(a.value, {Step::kSubtract, value, b});
  if (call->op == ScalarOp::kAdd) {
    std::optional<Scores> scores = after(a.value, {Step::kAdd, value, b});
    return scores ? scores : after(b.value, {Step::kAdd, value, a});
  }
  if (call->op == ScalarOp::kSelect && a.value) {
    std::optional<Scores> scores = after(b.value, {Step::kKeepWhere, value, c, a.value});
    return scores ? scores : after(c.value, {Step::kReplaceWhere, value, b, a.value});
  }
  if (const auto scaled = as_scaled(rewriter.b.module(), value))
    return after(scaled->first, {Step::kScale, value, {nullptr, scaled->second}});
  std::optional<Scores> scores;
  match_either_way(value, ScalarOp::kMul, [&](Val x, Val factor) -> Val {
    if (factor->rank() < 3 || factor->dim(-1) != 1 || x->shape() != value->shape()) return nullptr;
    if (rewriter.sole(x, prim::kMatMul)) scores = match_scores(rewriter, x, 0);
    if (scores) scores->temperature = factor;
    return scores ? x : nullptr;
  });
  return scores;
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

// The leading axes of scores, however many, as a batch and heads.
struct Grid {
  Dim batch = 1;
  Dim heads = 1;

  explicit Grid(const Dims& axes) {
    if (axes.empty()) return;
    batch = product(std::span(axes).first(axes.size() - 1));
    heads = axes.back();
  }

  // Whether what broadcasts to these leading axes broadcasts to the grid in the same way.
  bool is_like(const Dims& axes) const { return axes.size() <= 2 && Grid(axes).heads == heads; }

  // x, which broadcasts to the leading axes `frame`, at rank 4. If it `may_repeat`, the result's
  // batch leaves out the outer axes that x does not vary along.
  Val fit(ir::Builder& b, Val x, const Dims& frame, bool may_repeat = false) const {
    Dims own = x->shape();
    own.insert(own.begin(), frame.size() + 2 - own.size(), 1);
    const auto varies = [](const Dim& size) { return size != 1; };
    const auto end = own.end() - 2;
    const auto first = std::find_if(own.begin(), end, varies);
    Dims shape{1, 1, end[0], end[1]};
    if (is_like(frame) || first == end) {
      std::copy_backward(first, end, shape.begin() + 2);
      return b.reshape(x, shape);
    }
    // Makes the axes [from, to) whole, and gives their size.
    const auto fill = [&](auto from, auto to) {
      std::copy_n(frame.begin() + (from - own.begin()), to - from, from);
      return product(std::span(from, to));
    };
    if (frame.back() != heads) {
      fill(own.begin(), end);
      shape[0] = batch;
      shape[1] = heads;
    } else {
      if (first < end - 1) shape[0] = fill(may_repeat ? first : own.begin(), end - 1);
      if (varies(end[-1])) shape[1] = fill(end - 1, end);
    }
    const bool is_stretched = product(own) != x->type.count();
    return b.reshape(is_stretched ? b.broadcast(x, own) : x, shape);
  }
};

// The finest split into batch and heads that the graph shows. Heads that were merged with the
// batch, at the price of a copy, are then read where they were.
Grid choose_grid(const Scores& scores, Val q, const Dims& result_axes) {
  Dims finest = result_axes;
  const auto consider = [&](Val value) {
    if (value->rank() > std::ssize(finest) + 2 && product(leading_axes(value)) == product(finest))
      finest = leading_axes(value);
  };
  consider(scores.product->output());
  for (const Step& step : scores.steps) consider(step.result);
  const Node* merge = q->produced_by(prim::kReshape);
  if (merge && finest.size() == 1) consider(merge->inputs[0]);
  return Grid(finest);
}

// All the steps as one: where(visible, scale * scores, 0) + mask.
struct Masking {
  double scale = 1;
  Val mask = nullptr;
  Val visible = nullptr;

  // The step's operands fit the grid.
  void append(ir::Builder& b, const Step& step) {
    if (step.kind == Step::kScale) {
      scale *= step.operand.immediate;
      if (mask) mask = b.mul(mask, step.operand.immediate);
      return;
    }
    Val operand = step.operand.value;
    if (!operand) operand = b.scalar(DType::kFloat32, step.operand.immediate);
    if (step.kind == Step::kSubtract) operand = b.map(ScalarOp::kNeg, {operand});
    if (!step.condition) {
      mask = mask ? b.add(mask, operand) : operand;
      return;
    }
    Val kept =
        step.kind == Step::kKeepWhere ? step.condition : b.map(ScalarOp::kNot, {step.condition});
    mask = b.where(kept, mask ? mask : b.scalar(DType::kFloat32, 0), operand);
    visible = visible ? b.map(ScalarOp::kAnd, {visible, kept}) : kept;
  }
};

// Fits the operands of the steps to the grid. Gives whether they repeat along its batch, as the
// masks of shifted windows do from image to image. Only operands that all repeat alike can.
bool fit_operands(ir::Builder& b, const Grid& grid, std::vector<Step>& steps,
                  FunctionRef<Dims(Val)> frame_of) {
  for (const bool may_repeat : {true, false}) {
    std::vector<Step> fitted = steps;
    Dims periods;
    bool repeats = false;
    for (Step& step : fitted) {
      const Dims frame = frame_of(step.result);
      for (Val* x : {&step.operand.value, &step.condition}) {
        if (!*x) continue;
        if (!grid.is_like(frame)) *x = grid.fit(b, *x, frame, may_repeat);
        if ((*x)->rank() < kRank || (*x)->dim(0) == 1) continue;
        periods.push_back((*x)->dim(0));
        repeats |= !grid.is_like(frame) && periods.back() != grid.batch;
      }
    }
    if (repeats && std::ranges::count(periods, periods[0]) != std::ssize(periods)) continue;
    steps = std::move(fitted);
    return repeats;
  }
  return false;
}

Val recognize(Rewriter& rewriter, const Node& node) {
  constexpr int kMostSteps = 10;
  Val result = node.output();
  if (!node.is(prim::kMatMul) || result->dtype() != DType::kFloat32 || result->is_static)
    return nullptr;
  Val regrouped = strip_regrouping(rewriter, node.inputs[0]);
  Val weights = regrouped ? regrouped : node.inputs[0];
  Val guarded = strip_nan_guard(rewriter, weights);
  const Node* softmax = guarded && rewriter.is_local(guarded)
                            ? guarded->produced_by(prim::kSoftmax)
                            : rewriter.sole(weights, prim::kSoftmax);
  if (!softmax || softmax->attributes().flag("log") ||
      softmax->attributes().integer("axis") != softmax->output()->rank() - 1)
    return nullptr;
  std::optional<Scores> scores = match_scores(rewriter, softmax->inputs[0], kMostSteps);
  if (!scores) return nullptr;
  // Without regrouping, everything broadcasts to the result. With it, the heads must stay the same.
  const Dims result_axes = leading_axes(result);
  const bool is_regrouped = scores->is_regrouped || regrouped;
  if (is_regrouped && (scores->is_widened || leading_axes(node.inputs[0]) != result_axes))
    return nullptr;
  const auto frame_of = [&](Val x) { return is_regrouped ? leading_axes(x) : result_axes; };

  ir::Builder& b = rewriter.b;
  Masking masking;
  Val q = strip_scales(b.module(), scores->product->inputs[0], masking.scale);
  Val k = strip_scales(b.module(), scores->product->inputs[1], masking.scale);
  Val v = node.inputs[1];
  // A mask could stretch a single key over many values, which attention does not.
  if (k->dim(-1) != v->dim(-2) && k->dim(-1) != softmax->output()->dim(-1)) return nullptr;
  const Grid grid = choose_grid(*scores, q, result_axes);
  const bool repeats_masks = fit_operands(b, grid, scores->steps, frame_of);
  for (const Step& step : scores->steps) masking.append(b, step);
  if (!std::isnormal(static_cast<float>(masking.scale))) return nullptr;

  if (scores->temperature) q = b.mul(q, scores->temperature);
  const Dims product_axes = frame_of(scores->product->output());
  q = grid.fit(b, q, product_axes);
  k = grid.fit(b, b.move_axis(k, -1, -2), product_axes);
  v = grid.fit(b, v, result_axes);
  Dim key_heads = grid.heads;
  if (Val shared_k = strip_repeated_heads(b, k), shared_v = strip_repeated_heads(b, v);
      k->dim(1) == key_heads && v->dim(1) == key_heads && shared_k->dim(1) == shared_v->dim(1)) {
    k = shared_k;
    v = shared_v;
    key_heads = k->dim(1);
  }
  Vals inputs{b.broadcast(q, {grid.batch, grid.heads, result->dim(-2), q->dim(-1)}),
              b.broadcast(k, {grid.batch, key_heads, k->dim(2), k->dim(3)}),
              b.broadcast(v, {grid.batch, key_heads, v->dim(2), v->dim(3)})};
  if (masking.mask) inputs.push_back(masking.mask);
  if (masking.visible) inputs.push_back(b.cast(masking.visible, DType::kFloat32));
  Attributes attributes{{"scale", masking.scale}};
  if (guarded) attributes.set("zero_nan_rows", int64_t{1});
  if (repeats_masks) attributes.set("repeat_masks", int64_t{1});
  b.origins = scores->product->origins;
  Val heads_last = b.apply(prim::kAttention, std::move(inputs), std::move(attributes));
  return b.reshape(b.move_axis(heads_last, 2, 1), result->shape());
}

}  // namespace

void recognize_attention(ir::Module& module) { Rewriter::run(module, &recognize); }

}  // namespace oarlock::passes
