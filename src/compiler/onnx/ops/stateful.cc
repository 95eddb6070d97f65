// The layers of linear-time sequence models, which hand a state from call to call.
#include "compiler/onnx/ops/attention_parts.h"
#include "compiler/onnx/ops/operands.h"
#include "program/primitives/signal.h"
#include "program/primitives/window.h"

namespace oarlock::onnx {
namespace {

// The operands of prim::kLinearAttention.
Vals linear_attention_operands(const NodeContext& c) {
  Builder& b = c.b;
  const std::string rule = choice(c, "update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated") != c.has_input(4) || rule.ends_with("delta") != c.has_input(5)) {
    fail(ErrorKind::kModel,
         "a decay goes with exactly the gated rules, and a beta with exactly "
         "the delta rules, but the inputs do not fit '{}'",
         rule);
  }
  const auto input = [&](int index) { return b.cast(input_of_rank(c, index, 3), DType::kFloat32); };
  const int64_t key_heads = positive_integer(c, "kv_num_heads");
  const int64_t heads =
      c.integer("v_num_heads", 0) == 0 ? key_heads : positive_integer(c, "v_num_heads");
  Val q = unpack_heads(b, input(0), positive_integer(c, "q_num_heads"));
  Val v = unpack_heads(b, input(2), heads);
  const double scale = c.number("scale", 0);
  q = scale != 0 ? b.mul(q, scale)
                 : b.div(q, b.map(ScalarOp::kSqrt, {b.from_dim(q->dim(3), DType::kFloat32)}));
  Val state = c.has_input(3) ? b.cast(c.input(3), DType::kFloat32)
                             : b.full({q->dim(0), heads, q->dim(3), v->dim(3)}, DType::kFloat32, 0);
  Val decay = c.has_input(4) ? unpack_heads(b, b.map(ScalarOp::kExp, {input(4)}), heads)
                             : b.full({q->dim(0), q->dim(1), heads, 1}, DType::kFloat32, 1);
  Vals operands{q, unpack_heads(b, input(1), key_heads), v, state, decay};
  if (c.has_input(5)) operands.push_back(b.broadcast(input(5), {q->dim(0), q->dim(1), heads}));
  return operands;
}

constexpr size_t kStateOperand = 3;

// The state after each token, as [B, T, H, K, V].
Val state_history(Builder& outer, const Vals& operands) {
  const Dim tokens = operands[0]->dim(1);
  Val initial = operands[kStateOperand];
  const auto body = [&](Builder& b, Val trip, const Vals& carried) {
    Vals token = operands;
    for (size_t i = 0; i < token.size(); ++i) {
      token[i] = i == kStateOperand ? carried[0] : b.gather(token[i], b.reshape(trip, {1}), 1);
    }
    Val state = b.reshape(b.add_node(prim::kLinearAttention, token)[1], initial->shape());
    return ir::LoopStep{nullptr, {state}, {state}};
  };
  Dims shape = initial->shape();
  shape.insert(shape.begin(), tokens);
  Val history = outer.loop(outer.from_dim(tokens), nullptr, {initial}, body)[1];
  return outer.move_axis(outer.reshape(history, shape), 0, 1);
}

Vals lower_linear_attention(NodeContext& c) {
  Builder& b = c.b;
  const Vals operands = linear_attention_operands(c);
  const Vals results = b.add_node(prim::kLinearAttention, operands);
  const DType state_type = c.input(c.has_input(3) ? 3 : 0)->dtype();
  return {b.cast(pack_heads(b, results[0]), c.input(0)->dtype()), b.cast(results[1], state_type),
          c.wants_output(2) ? b.cast(state_history(b, operands), state_type) : nullptr};
}

Vals lower_causal_conv(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank(c, 0, 3));
  input_of_rank(c, 1, 3);
  const int64_t channels = c.fixed_size(1, 0);
  const int64_t taps = c.fixed_size(1, 2);
  if (taps < 1) fail(ErrorKind::kModel, "the kernel must not be empty");
  const int64_t dilation = positive_integer(c, "dilation", 1);
  const Dim length = x->dim(2);
  const Dims state_shape{x->dim(0), channels, Dim(taps - 1) * dilation};
  Val past = c.has_input(3) ? wide_input(c, 3, state_shape) : b.full(state_shape, x->dtype(), 0);
  Val whole = b.concat({b.move_axis(past, 1, 2), b.move_axis(x, 1, 2)}, 1);

  // Padding gives an empty input one window, which is then dropped.
  Val y =
      b.apply(prim::kConv, {whole, b.transpose(wide_input(c, 1, {channels, 1, taps}), {2, 1, 0})},
              {{"kernel", Ints{taps}},
               {"strides", Ints{1}},
               {"dilations", Ints{dilation}},
               {"groups", channels},
               {"channels", channels},
               {"weights", "plain"}},
              {0, is_equal(length, 0)});
  y = add_optional(b, b.slice(y, 1, 0, length), wide_input(c, 2, {channels}));
  if (choice(c, "activation", {"none", "silu", "swish"}) != "none") y = b.map(ScalarOp::kSilu, {y});
  const auto finish = [&](Val value) {
    return b.cast(b.move_axis(value, 2, 1), c.input(0)->dtype());
  };
  return {finish(y), finish(b.slice(whole, 1, length, state_shape[2]))};
}

constexpr OperatorRow kRows[] = {
    {"LinearAttention", lower_linear_attention,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"CausalConvWithState", lower_causal_conv, "activation dilation"},
};

}  // namespace

OperatorRows stateful_operators() { return kRows; }

}  // namespace oarlock::onnx
