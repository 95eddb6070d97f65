// The attention operators of ONNX Runtime's own domain.
#include <limits>

#include "compiler/onnx/ops/attention_parts.h"
#include "compiler/onnx/ops/composition.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"

namespace oarlock::onnx {
namespace {

void refuse_flag(const NodeContext& c, std::string_view name) {
  if (c.flag(name)) fail(ErrorKind::kModel, "{}={} is not supported", name, c.integer(name));
}

Attention attention_of(const NodeContext& c, Val q, Val k, Val v) {
  Attention attention{widen(c.b, q), widen(c.b, k), widen(c.b, v)};
  if (c.number("scale", 0) != 0) attention.scale = c.number("scale");
  return attention;
}

// A vector holds where each sequence ends. One of size 2 * B goes on with where each starts, and
// one of size 3 * B + 2 with offsets that only packed batches need.
Val keys_in_range(Builder& b, Val bounds, const Dim& batch, const Dim& keys) {
  const Dim& size = bounds->dim(0);
  const Dim has_starts = is_equal(size, 2 * batch);
  const Dim is_packed = is_equal(size, 3 * batch + 2);
  bounds = with_shape(b, bounds, {select(max(has_starts, is_packed), size, batch)}, "the mask");
  Val key = b.cast(b.iota(keys), bounds->dtype());
  Val visible = b.less(key, b.unsqueeze(b.slice(bounds, 0, 0, batch), {1, 2, 3}));
  if (has_starts == 0) return visible;
  Val starts = b.unsqueeze(b.slice(bounds, 0, has_starts * batch, batch), {1, 2, 3});
  starts = b.mul(starts, b.from_dim(has_starts, starts->dtype()));
  return b.map(ScalarOp::kAnd, {visible, b.less_equal(starts, key)});
}

Val visible_keys(Builder& b, Val mask, const Attention& attention, const Dim& past) {
  const Dim& batch = attention.q->dim(0);
  const Dim& keys = attention.k->dim(2);
  if (mask->rank() == 1) return keys_in_range(b, mask, batch, keys);
  if (mask->rank() == 4) {
    mask = b.slice(b.slice(mask, 2, past, attention.q->dim(2)), 3, 0, keys);
  } else {
    mask = b.unsqueeze(mask, mask->rank() == 2 ? Ints{1, 2} : Ints{1});
  }
  return b.less(0, mask);
}

// A hidden key gets a large finite penalty, so a row that hides every key is not NaN.
Val read_bias(const NodeContext& c, const Attention& attention, int mask_input, const Dim& past) {
  Builder& b = c.b;
  constexpr int kBiasInput = 5;
  const DType dtype = attention.q->dtype();
  const Dim& queries = attention.q->dim(2);
  Val bias = nullptr;
  if (c.has_input(mask_input)) {
    Val visible = visible_keys(b, input_of_rank(c, mask_input, 1, 4), attention, past);
    bias = as_bias(b, visible, dtype, c.number("mask_filter_value", -10000));
  }
  if (c.flag("unidirectional") && queries != 1) {
    Val band = visible_band(b, queries, attention.k->dim(2), b.from_dim(past), -1, 0);
    // A single query is the last one, and sees everything.
    band = b.map(ScalarOp::kOr, {band, b.from_dim(is_equal(queries, 1), DType::kBool)});
    bias = b.where(band, bias ? bias : b.scalar(dtype, 0), std::numeric_limits<float>::lowest());
  }
  return add_optional(b, bias, widen(b, c.optional_input(kBiasInput)));
}

// Attends with the queries, keys and values that lie side by side in input 0. The others are as
// those of Attention.
Vals attend_to_projection(NodeContext& c) {
  Builder& b = c.b;
  refuse_flag(c, "past_present_share_buffer");
  refuse_flag(c, "do_rotary");
  const Dim heads = positive_integer(c, "num_heads");
  Val all = input_of_rank(c, 0, 3);
  Dims widths = to_dims(c.ints("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, floor_div(all->dim(2), 3));
  if (widths.size() != 3) fail(ErrorKind::kModel, "qkv_hidden_sizes must have three entries");
  const Dim total = widths[0] + widths[1] + widths[2];
  all = with_shape(b, all, {all->dim(0), all->dim(1), total}, "the product with the weights");
  all = add_optional(b, all, wide_input(c, 2, {total}));

  Vals parts;
  Dim start = 0;
  for (const Dim& width : widths) {
    // Heads of one width are views of the product, with no copy.
    const bool are_alike =
        widths[0] == widths[1] && widths[0] == widths[2] && floor_mod(width, heads) == 0;
    parts.push_back(
        are_alike ? b.slice(split_heads(b, all, 3 * heads), 1, std::ssize(parts) * heads, heads)
                  : split_heads(b, b.slice(all, 2, start, width), heads));
    start = start + width;
  }
  Dim past_length = 0;
  if (c.has_input(4)) {
    Val past = widen(b, input_of_rank(c, 4, 5));
    past_length = past->dim(3);
    for (int i = 1; i < 3; ++i) parts[i] = b.concat({pick(b, past, 0, i - 1), parts[i]}, 2);
  }
  Attention attention = attention_of(c, parts[0], parts[1], parts[2]);
  attention.bias = read_bias(c, attention, 3, past_length);
  return {pack_heads(b, attention.result(b)),
          c.wants_output(1) ? stack(b, {parts[1], parts[2]}, 0) : nullptr};
}

Vals cast_all(Builder& b, Vals values, DType dtype) {
  for (Val& value : values) value = value ? b.cast(value, dtype) : nullptr;
  return values;
}

Vals lower_attention(NodeContext& c) {
  Builder& b = c.b;
  Vals inputs{b.matmul(widen(b, input_of_rank(c, 0, 3)), widen(b, input_of_rank(c, 1, 2))),
              nullptr};
  for (int index = 2; index < 6; ++index) inputs.push_back(c.optional_input(index));
  return cast_all(b, lower_with(c, attend_to_projection, inputs), c.input(0)->dtype());
}

// Only the projection is quantised.
Vals lower_quantized_attention(NodeContext& c) {
  Builder& b = c.b;
  Val all = lower_as(c, "MatMulIntegerToFloat",
                     {input_of_rank(c, 0, 3), input_of_rank(c, 1, 2), widen(b, c.input(3)),
                      c.input(4), c.optional_input(6), c.optional_input(7)})[0];
  const Vals inputs{all, nullptr, c.input(2), c.optional_input(5), c.optional_input(8)};
  return cast_all(b, lower_with(c, attend_to_projection, inputs), c.input(2)->dtype());
}

// Query, key and value by head, from any of the ways in which MultiHeadAttention takes them.
Vals multi_head_operands(const NodeContext& c) {
  Builder& b = c.b;
  const int64_t heads = positive_integer(c, "num_heads");
  Vals parts;
  bool is_projected = false;  // Keys and values that come by head have had their bias.
  for (int index = 0; parts.size() < 3; ++index) {
    Val x = input_of_rank(c, index, 3, 5);
    if (x->rank() == 5) {
      x = with_shape(b, x, {x->dim(0), x->dim(1), heads, 3 - index, x->dim(4)}, "a packed input");
      for (int i = 0; i < 3 - index; ++i) parts.push_back(b.move_axis(pick(b, x, 3, i), 2, 1));
    } else {
      is_projected = index > 0 && x->rank() == 4;
      parts.push_back(is_projected ? x : split_heads(b, x, heads));
    }
  }
  if (!c.has_input(3)) return parts;
  Dim total = 0;
  for (Val part : parts) total = total + heads * part->dim(3);
  Val bias = with_shape(b, c.input(3), {total}, "the bias");
  Dim start = 0;
  for (Val& part : std::span(parts).first(is_projected ? 1 : 3)) {
    const Dim width = part->dim(3);
    Val own = b.reshape(b.slice(bias, 0, start, heads * width), {heads, width});
    part = b.move_axis(b.add(b.move_axis(part, 1, 2), own), 2, 1);
    start = start + heads * width;
  }
  return parts;
}

Vals lower_multi_head_attention(NodeContext& c) {
  Builder& b = c.b;
  c.refuse_inputs_from(8);
  Vals parts = multi_head_operands(c);
  Dim past_length = 0;
  if (c.has_input(6) || c.has_input(7)) {
    past_length = input_of_rank(c, 6, 4)->dim(2);
    for (int i = 1; i < 3; ++i) parts[i] = b.concat({c.input(5 + i), parts[i]}, 2);
  }
  Attention attention = attention_of(c, parts[0], parts[1], parts[2]);
  attention.bias = read_bias(c, attention, 4, past_length);
  const DType dtype = c.input(0)->dtype();
  return {b.cast(pack_heads(b, attention.result(b)), dtype), parts[1], parts[2],
          c.wants_output(3) ? b.cast(attention.biased(b, attention.scores(b)), dtype) : nullptr};
}

// Rotates x [B, T, heads, width] by the rows `positions` [B or 1, T] of the tables in inputs
// `first_table` and the next.
Val rotate_at(const NodeContext& c, Val x, Val positions, int first_table, const Dim& pairs,
              bool interleaved) {
  Builder& b = c.b;
  const auto angles = [&](int index) {
    Val rows = b.gather(input_of_rank(c, index, 2), positions, 0);
    return b.unsqueeze(widen(b, b.slice(rows, 2, 0, pairs)), {2});
  };
  Val y = rotate_pairs(b, widen(b, x), angles(first_table), angles(first_table + 1), interleaved);
  return b.cast(b.reshape(y, x->shape()), x->dtype());
}

Vals lower_rotary_embedding(NodeContext& c) {
  Builder& b = c.b;
  refuse_flag(c, "is_packed_batching");
  if (c.number("scale", 1) != 1) fail(ErrorKind::kModel, "a scale other than 1 is not supported");
  Val x = input_of_rank(c, 0, 3, 4);
  const Dim table_width = input_of_rank(c, 2, 2)->dim(1);
  const int64_t heads = c.integer("num_heads", 0);
  const int64_t rotated = c.integer("rotary_embedding_dim", 0);
  Val by_head = x->rank() == 4
                    ? b.move_axis(x, 1, 2)
                    : unpack_heads(b, x, heads > 0 ? heads : floor_div(x->dim(2), 2 * table_width));
  Val positions = input_of_rank(c, 1, 0, 2);
  if (positions->rank() < 2)
    positions = b.add(b.reshape(positions, {}), b.iota(by_head->dim(1), 1, 2));
  Val y = rotate_at(c, by_head, positions, 2, floor_div(rotated > 0 ? rotated : by_head->dim(3), 2),
                    c.flag("interleaved"));
  return {x->rank() == 4 ? b.move_axis(y, 2, 1) : pack_heads(b, y)};
}

// The cache of `size` tokens in which `fresh` follows the first `kept` [B] tokens of `past`, and
// zeros follow that. Both are [B, heads, tokens, width]. Every sequence keeps `common` tokens,
// which in the usual step are all: so they come first in a concatenation, which can grow in place.
Val updated_cache(Builder& b, Val past, Val fresh, Val kept, const Dim& common, const Dim& size) {
  const Dim heads = fresh->dim(0) * fresh->dim(1);
  Val rest = b.slice(past, 2, common, past->dim(2) - common);
  Val zeros = b.full({fresh->dim(0), fresh->dim(1), 1, fresh->dim(3)}, fresh->dtype(), 0);
  Val source = b.concat({rest, fresh, zeros}, 2);
  const Dim tokens = source->dim(2);
  Val slot = b.iota(size - common);
  Val beyond = b.sub(b.add(slot, b.from_dim(common)), b.unsqueeze(kept, {1, 2}));
  Val token = b.where(b.less(beyond, 0), slot, b.add(beyond, b.from_dim(rest->dim(2))));
  Val starts =
      b.mul(b.reshape(b.iota(heads), {fresh->dim(0), fresh->dim(1), 1}), b.from_dim(tokens));
  Val tail = b.gather(b.reshape(source, {heads * tokens, fresh->dim(3)}),
                      b.add(starts, b.min(token, b.from_dim(tokens - 1))), 0);
  return b.concat({b.slice(past, 2, 0, common), tail}, 2);
}

Vals lower_group_query_attention(NodeContext& c) {
  Builder& b = c.b;
  c.refuse_inputs_from(11);
  refuse_flag(c, "qk_output");
  if (c.integer("smooth_softmax", 0) == 1) refuse_flag(c, "smooth_softmax");
  const int64_t heads = positive_integer(c, "num_heads");
  const int64_t key_heads = positive_integer(c, "kv_num_heads");
  Val q = unpack_heads(b, c.input(0), c.has_input(1) ? Dim(heads) : heads + 2 * Dim(key_heads));
  Val k = c.has_input(1) ? unpack_heads(b, c.input(1), key_heads) : b.slice(q, 2, heads, key_heads);
  Val v = c.has_input(1) ? unpack_heads(b, c.input(2), key_heads)
                         : b.slice(q, 2, Dim(heads) + key_heads, key_heads);
  q = b.slice(q, 2, 0, heads);

  const Dim tokens = q->dim(1);
  k = with_shape(b, k, {q->dim(0), tokens, key_heads, q->dim(3)}, "the key");
  const Dim total = c.dim(6);
  const Dim capacity = c.has_input(3) ? input_of_rank(c, 3, 4)->dim(2) : 0;
  const Dim least_kept = c.has_input(3) ? b.read_least(c.input(5)) + 1 - tokens : 0;
  const Dim common = select(is_equal(total, tokens), 0, min(max(least_kept, 0), capacity));
  Val last = checked_below(b, b.reshape(c.input(5), {q->dim(0)}), min(total, capacity + tokens),
                           "seqlens_k");
  Val lengths = b.add(b.cast(last, DType::kInt64), 1);
  // A first prompt is padded on the right, and starts the cache afresh.
  Val kept = b.where(b.from_dim(is_equal(total, tokens), DType::kBool), 0,
                     b.max(b.sub(lengths, b.from_dim(tokens)), 0));
  if (c.flag("do_rotary")) {
    Val positions =
        c.has_input(9) ? input_of_rank(c, 9, 2) : b.add(b.unsqueeze(kept, {1}), b.iota(tokens));
    for (Val* x : {&q, &k}) {
      *x = rotate_at(c, *x, positions, 7, c.input(7)->dim(1), c.flag("rotary_interleaved"));
    }
  }
  Vals caches{b.move_axis(k, 2, 1), b.move_axis(v, 2, 1)};
  for (int i = 0; i < 2; ++i) {
    Val past = c.has_input(3) ? input_of_rank(c, 3 + i, 4) : b.slice(caches[i], 2, 0, 0);
    caches[i] = updated_cache(b, past, caches[i], kept, common, max(total, capacity));
  }

  Attention attention = attention_of(c, b.move_axis(q, 2, 1), b.slice(caches[0], 2, 0, total),
                                     b.slice(caches[1], 2, 0, total));
  attention.softcap = c.number("softcap", 0);
  const int64_t window = c.integer("local_window_size", -1);
  Val band =
      visible_band(b, tokens, total, b.unsqueeze(kept, {1, 2, 3}), window > 0 ? window - 1 : -1, 0);
  attention.bias = as_bias(b, band, attention.q->dtype());
  if (c.has_input(10)) {
    attention.bias = b.add(attention.bias, widen(b, b.slice(input_of_rank(c, 10, 4), 3, 0, total)));
  }
  return {b.cast(pack_heads(b, attention.result(b)), q->dtype()), caches[0], caches[1]};
}

constexpr OperatorRow kRows[] = {
    {"Attention", lower_attention,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional",
     kMicrosoft},
    {"MultiHeadAttention", lower_multi_head_attention,
     "mask_filter_value num_heads scale unidirectional", kMicrosoft},
    {"GroupQueryAttention", lower_group_query_attention,
     "do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale "
     "smooth_softmax softcap",
     kMicrosoft},
    {"QAttention", lower_quantized_attention,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     kMicrosoft},
    {"RotaryEmbedding", lower_rotary_embedding,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale", kMicrosoft},
};

}  // namespace

OperatorRows microsoft_attention_operators() { return kRows; }

}  // namespace oarlock::onnx
