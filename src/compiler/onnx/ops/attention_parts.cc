#include "compiler/onnx/ops/attention_parts.h"

#include <cmath>

#include "compiler/onnx/ops/operands.h"
#include "program/primitives/math.h"

namespace oarlock::onnx {
namespace {

// The query and the factor that remains to be applied to its scores.
std::pair<Val, double> scaled_query(Builder& b, const Attention& attention) {
  Val q = attention.q;
  if (attention.scale) return {q, *attention.scale};
  if (q->dim(3).is_constant())
    return {q, 1 / std::sqrt(std::max<int64_t>(q->dim(3).constant(), 1))};
  return {b.div(q, b.map(ScalarOp::kSqrt, {b.from_dim(q->dim(3), q->dtype())})), 1};
}

// Multiplies each head of x by the head of `shared` that it reads, without repeating those.
Val product_by_head(Builder& b, Val x, Val shared) {
  shared = with_shape(b, shared, {x->dim(0), shared->dim(1), x->dim(3), shared->dim(3)},
                      "the key (transposed) or value");
  if (x->dim(1) == shared->dim(1)) return b.matmul(x, shared);
  const Dim sharing = floor_div(x->dim(1), shared->dim(1));
  Val stacked = b.reshape(x, {x->dim(0), shared->dim(1), sharing * x->dim(2), x->dim(3)});
  return b.reshape(b.matmul(stacked, shared), {x->dim(0), x->dim(1), x->dim(2), shared->dim(3)});
}

}  // namespace

Val unpack_heads(Builder& b, Val x, const Dim& heads) {
  if (x->rank() != 3 || is_equal(floor_mod(x->dim(2), heads), 0) == 0) {
    fail(ErrorKind::kModel, "{} is not [batch, tokens, {} heads * width]", to_string(x->type),
         to_string(heads));
  }
  return b.reshape(x, {x->dim(0), x->dim(1), heads, floor_div(x->dim(2), heads)});
}

Val split_heads(Builder& b, Val x, const Dim& heads) {
  return b.move_axis(unpack_heads(b, x, heads), 2, 1);
}

Val pack_heads(Builder& b, Val x) {
  return b.reshape(x, {x->dim(0), x->dim(1), x->dim(2) * x->dim(3)});
}

Val visible_band(Builder& b, const Dim& queries, const Dim& keys, Val offset, int64_t left,
                 int64_t right) {
  if (left < 0 && right < 0) return nullptr;
  // In int32, which vector code handles; no attention spans more tokens.
  const auto narrow = [&](Val x) { return b.cast(x, DType::kInt32, ScalarOp::kSaturatingCast); };
  Val ahead = b.sub(narrow(b.iota(keys)), narrow(b.add(b.iota(queries, 0, 2), offset)));
  Val not_early = left < 0 ? nullptr : b.less_equal(narrow(b.from_dim(-left)), ahead);
  Val not_late = right < 0 ? nullptr : b.less_equal(ahead, narrow(b.from_dim(right)));
  if (not_early && not_late) return b.map(ScalarOp::kAnd, {not_early, not_late});
  return not_early ? not_early : not_late;
}

Val as_bias(Builder& b, Val visible, DType dtype, double hidden) {
  return visible ? b.where(visible, b.scalar(dtype, 0), hidden) : nullptr;
}

Val Attention::result(Builder& b) const {
  if (softcap > 0) return weighted_values(b, b.softmax(biased(b, capped(b, scores(b))), -1));
  const auto [query, factor] = scaled_query(b, *this);
  Vals inputs{query, k, v};
  if (bias) inputs.push_back(bias);
  return b.apply(prim::kAttention, std::move(inputs), {{"scale", factor}});
}

Val Attention::scores(Builder& b) const {
  const auto [query, factor] = scaled_query(b, *this);
  return b.mul(product_by_head(b, query, b.move_axis(k, 3, 2)), factor);
}

Val Attention::capped(Builder& b, Val scores) const {
  return softcap > 0 ? b.mul(b.map(ScalarOp::kTanh, {b.div(scores, softcap)}), softcap) : scores;
}

Val Attention::biased(Builder& b, Val scores) const {
  return bias ? b.add(scores, b.broadcast(bias, scores->shape())) : scores;
}

Val Attention::weighted_values(Builder& b, Val weights) const {
  return b.move_axis(product_by_head(b, weights, b.cast(v, weights->dtype())), 1, 2);
}

Val rotate_pairs(Builder& b, Val x, Val cos, Val sin, bool interleaved) {
  const Dim& pairs = cos->dim(-1);
  const Dim rest = x->dim(-1) - 2 * pairs;
  Val front = b.slice(x, -1, 0, 2 * pairs);
  // Tables as wide as the head keep the rows of the elementwise work long.
  const auto paired = [&](Val first, Val second) {
    if (!interleaved) return b.concat({first, second}, -1);
    Dims shape = first->shape();
    shape.back() = 2 * pairs;
    return b.reshape(stack(b, {first, second}, -1), shape);
  };
  Val partners = interleaved
                     ? b.gather(front, b.map(ScalarOp::kXor, {b.iota(2 * pairs), 1}), -1)
                     : paired(b.slice(front, -1, pairs, pairs), b.slice(front, -1, 0, pairs));
  Val rotated = b.add(b.mul(front, paired(cos, cos)),
                      b.mul(partners, paired(b.map(ScalarOp::kNeg, {sin}), sin)));
  return rest == 0 ? rotated : b.concat({rotated, b.slice(x, -1, 2 * pairs, rest)}, -1);
}

}  // namespace oarlock::onnx
