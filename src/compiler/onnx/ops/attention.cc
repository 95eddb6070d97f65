// Attention, FlexAttention and RotaryEmbedding.
#include "compiler/onnx/ops/attention_parts.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"

namespace oarlock::onnx {
namespace {

std::optional<double> read_scale(const NodeContext& c) {
  return c.has("scale") ? std::optional(c.number("scale")) : std::nullopt;
}

Val heads_input(const NodeContext& c, int index, std::string_view count) {
  Val x = input_of_rank(c, index, input_of_rank(c, 0, 3, 4)->rank());
  return x->rank() == 4 ? x : split_heads(c.b, x, positive_integer(c, count));
}

int64_t window_size(const NodeContext& c, std::string_view name) {
  const int64_t size = c.integer(name, -1);
  if (size < -1) fail(ErrorKind::kModel, "{} must be -1 or more, not {}", name, size);
  return size;
}

Val given_bias(const NodeContext& c, const Dim& keys, DType dtype) {
  if (!c.has_input(3)) return nullptr;
  Builder& b = c.b;
  Val mask = input_of_rank(c, 3, 0, 4);
  mask = mask->dtype() == DType::kBool ? as_bias(b, mask, dtype) : b.cast(mask, dtype);
  if (mask->rank() == 0) return b.unsqueeze(mask, {0});
  // A short mask hides the keys beyond it. In opset 23, one of size 1 broadcasts instead.
  const Dim& given = mask->dim(-1);
  Dims after(mask->rank(), 0);
  after.back() = max(0, keys - given);
  if (c.opset() < 24) after.back() = select(is_equal(given, 1), 0, after.back());
  return b.pad(mask, Dims(mask->rank(), 0), after, b.scalar(dtype, kMasked));
}

Val read_bias(const NodeContext& c, const Attention& attention) {
  Builder& b = c.b;
  const DType dtype = attention.q->dtype();
  const Dim queries = attention.q->dim(2);
  const Dim keys = attention.k->dim(2);
  Val bias = given_bias(c, keys, dtype);
  Val offset = b.from_dim(c.has_input(4) ? c.input(4)->dim(2) : 0);
  if (Val lengths = wide_input(c, 6, {attention.q->dim(0)})) {
    if (c.has_input(4)) fail(ErrorKind::kModel, "nonpad_kv_seqlen cannot go with a past key");
    lengths = b.unsqueeze(checked_up_to(b, lengths, keys, "nonpad_kv_seqlen"), {1, 2, 3});
    offset = b.sub(lengths, b.from_dim(queries));
    bias = add_optional(b, bias, as_bias(b, b.less(b.iota(keys), lengths), dtype));
  }
  const int64_t right = window_size(c, "right_window_size");
  Val band = visible_band(b, queries, keys, offset, window_size(c, "left_window_size"),
                          c.flag("is_causal") ? 0 : right);
  return add_optional(b, bias, as_bias(b, band, dtype));
}

// Which queries see no key, as [B, heads, queries, 1] or less. Null if each is sure to see one.
Val blind_queries(const NodeContext& c, Val bias) {
  if (!c.has_input(3) && !c.has_input(6) && window_size(c, "left_window_size") < 0) return nullptr;
  Dims shape = bias->shape();
  shape.insert(shape.begin(), 4 - bias->rank(), 1);
  return c.b.equal(c.b.reduce("max", c.b.reshape(bias, shape), {3}), kMasked);
}

Vals lower_attention(NodeContext& c) {
  Builder& b = c.b;
  Val q = heads_input(c, 0, "q_num_heads");
  Val k = heads_input(c, 1, "kv_num_heads");
  Val v = heads_input(c, 2, "kv_num_heads");
  if (c.has_input(4) != c.has_input(5)) {
    fail(ErrorKind::kModel, "past_key and past_value must be given together");
  }
  if (c.has_input(4)) {
    k = b.concat({c.input(4), k}, 2);
    v = b.concat({c.input(5), v}, 2);
  }
  const DType precision = c.dtype("softmax_precision", q->dtype());
  const DType real = precision == DType::kFloat64 ? precision : compute_type(q->dtype());
  Attention attention{b.cast(q, real), b.cast(k, real), b.cast(v, real)};
  attention.scale = read_scale(c);
  attention.softcap = c.number("softcap", 0);
  attention.bias = read_bias(c, attention);
  Val blind = blind_queries(c, attention.bias);

  Val y = nullptr;
  Val exposed = nullptr;
  if (c.wants_output(3)) {
    Vals stages{attention.scores(b)};
    stages.push_back(attention.capped(b, stages.back()));
    stages.push_back(attention.biased(b, stages.back()));
    stages.push_back(b.softmax(stages.back(), -1));
    if (blind) stages.back() = b.where(blind, 0, stages.back());
    y = attention.weighted_values(b, stages.back());
    const int64_t mode = c.integer("qk_matmul_output_mode", 0);
    if (mode < 0 || mode >= std::ssize(stages)) {
      fail(ErrorKind::kModel, "qk_matmul_output_mode must be 0 to 3, not {}", mode);
    }
    exposed = b.cast(stages[mode], q->dtype());
  } else {
    y = attention.result(b);
    if (blind) y = b.where(b.move_axis(blind, 1, 2), 0, y);
  }
  y = b.cast(y, q->dtype());
  return {c.input(0)->rank() == 3 ? pack_heads(b, y) : b.move_axis(y, 2, 1), k, v, exposed};
}

Val modified(const NodeContext& c, std::string_view name, Val x, DType precision) {
  if (!c.has(name)) return x;
  const Vals results = c.import_subgraph(c.b, c.graph(name), {c.b.cast(x, precision)});
  if (results.size() != 1 || !results[0]->type.is_ranked_tensor()) {
    fail(ErrorKind::kModel, "{} must give one tensor whose rank does not depend on the data", name);
  }
  return c.b.cast(with_shape(c.b, results[0], x->shape(), name), x->dtype());
}

Vals lower_flex_attention(NodeContext& c) {
  Builder& b = c.b;
  const DType dtype = c.input(0)->dtype();
  const DType precision = c.dtype("softmax_precision", compute_type(dtype));
  const DType real = precision == DType::kFloat64 ? precision : compute_type(dtype);
  const auto input = [&](int index) { return b.cast(input_of_rank(c, index, 4), real); };
  const Attention attention{input(0), input(1), input(2), nullptr, read_scale(c)};
  Val y = nullptr;
  if (c.has("score_mod") || c.has("prob_mod")) {
    Val weights = b.softmax(modified(c, "score_mod", attention.scores(b), precision), -1);
    y = attention.weighted_values(b, modified(c, "prob_mod", weights, precision));
  } else {
    y = attention.result(b);
  }
  return {b.move_axis(b.cast(y, dtype), 2, 1)};
}

Vals lower_rotary_embedding(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank(c, 0, 3, 4));
  const bool is_packed = x->rank() == 3;
  if (is_packed) x = unpack_heads(b, x, positive_integer(c, "num_heads"));
  const int64_t rotated = c.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(rotated != 0 ? Dim(rotated) : x->dim(3), 2);
  const auto angles = [&](int index) {
    Val table = input_of_rank(c, index, c.has_input(3) ? 2 : 3);
    if (c.has_input(3)) table = b.gather(table, input_of_rank(c, 3, 2), 0);
    table = with_shape(b, table, {table->dim(0), table->dim(1), pairs}, "the sine or cosine");
    return b.unsqueeze(widen(b, table), {is_packed ? 2 : 1});
  };
  Val y = rotate_pairs(b, x, angles(1), angles(2), c.flag("interleaved"));
  return {b.cast(b.reshape(y, c.input(0)->shape()), c.input(0)->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"Attention", lower_attention,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"RotaryEmbedding", lower_rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
    {"FlexAttention", lower_flex_attention, "prob_mod scale score_mod softmax_precision",
     "ai.onnx.preview"},
};

}  // namespace

OperatorRows attention_operators() { return kRows; }

}  // namespace oarlock::onnx
