// The operators that ONNX Runtime's quantiser writes, or its optimiser makes of quantised models.
// Products stay in exact integers; the rest dequantise, compute in float32 and quantise.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/composition.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/quantization.h"

namespace oarlock::onnx {
namespace {

// A scale or zero point for a whole tensor. Null if it is omitted.
Val single(const NodeContext& c, int index) {
  if (!c.has_input(index)) return nullptr;
  if (is_equal(c.input(index)->type.count(), 1) == 0) {
    fail(ErrorKind::kModel, "input '{}' must have one element, but is {}", c.node.inputs[index],
         to_string(c.input(index)->type));
  }
  return c.b.reshape(c.input(index), {});
}

Val single_scale(const NodeContext& c, int index) {
  check_scale(c, index);
  return c.b.cast(single(c, index), DType::kFloat32);
}

Val dequantized(const NodeContext& c, int data, int scale, int zero_point) {
  return c.b.mul(centered(c.b, c.input(data), single(c, zero_point)), single_scale(c, scale));
}

// An input that its scale and zero point follow.
Val dequantized(const NodeContext& c, int data) { return dequantized(c, data, data + 1, data + 2); }

// By the scale in input `scale` and the zero point after it, to the type of input `like`.
Val quantized(const NodeContext& c, Val y, int scale, int like = 0) {
  return to_quantized(c.b, c.b.div(y, single_scale(c, scale)), single(c, scale + 1),
                      c.input(like)->dtype());
}

// Lowers an operator on images whose channels may come last.
Val on_image(const NodeContext& c, std::string_view op_type, Vals inputs, bool channels_last) {
  if (channels_last) inputs[0] = c.b.move_axis(inputs[0], -1, 1);
  Val y = lower_as(c, op_type, std::move(inputs))[0];
  return channels_last ? c.b.move_axis(y, 1, -1) : y;
}

template <ScalarOp kOp>
Vals lower_binary(NodeContext& c) {
  return {quantized(c, c.b.map(kOp, {dequantized(c, 0), dequantized(c, 3)}), 6)};
}

// The standard operator that is named as this one is, without its prefix.
Vals lower_unary(NodeContext& c) {
  const std::string op_type = c.node.op_type.substr(std::string_view("QLinear").size());
  return {quantized(c, on_image(c, op_type, {dequantized(c, 0)}, c.flag("channels_last")), 3)};
}

Vals lower_softmax(NodeContext& c) {
  constexpr int64_t kFirstOpsetAlongOneAxis = 13;
  Builder& b = c.b;
  Val x = dequantized(c, 0);
  const int axis = normalize_axis(c.integer("axis", -1), x->rank());
  Val rows = c.integer("opset") < kFirstOpsetAlongOneAxis ? merge_axes_from(b, x, axis) : x;
  return {quantized(c, b.reshape(b.softmax(rows, axis), x->shape()), 3)};
}

Vals lower_concat(NodeContext& c) {
  Vals parts{dequantized(c, 2)};
  for (int index = 5; index < c.input_count(); index += 3) parts.push_back(dequantized(c, index));
  return {quantized(c, c.b.concat(parts, c.integer("axis")), 0, 2)};
}

Vals lower_where(NodeContext& c) {
  return {quantized(c, c.b.where(c.input(0), dequantized(c, 1), dequantized(c, 4)), 7, 1)};
}

Vals lower_conv(NodeContext& c) {
  Vals inputs{c.input(0)};
  for (int index = 1; index < c.input_count(); ++index) inputs.push_back(c.optional_input(index));
  return {on_image(c, "QLinearConv", inputs, c.flag("channels_last"))};
}

Vals lower_nhwc_max_pool(NodeContext& c) { return {on_image(c, "MaxPool", {c.input(0)}, true)}; }

Vals lower_gemm(NodeContext& c) {
  Builder& b = c.b;
  const auto matrix = [&](int index, std::string_view transposed) {
    Val x = input_of_rank(c, index, 2);
    return c.flag(transposed) ? b.transpose(x, {1, 0}) : x;
  };
  Val sums =
      lower_as(c, "MatMulInteger",
               {matrix(0, "transA"), matrix(3, "transB"), single(c, 2), c.optional_input(5)})[0];
  if (c.has_input(6)) check_broadcasts_to(c.input(6), sums, "the bias");
  sums = add_optional(b, sums, c.optional_input(6));
  check_scale(c, 4);
  Val factor = b.mul(b.mul(single_scale(c, 1), c.number("alpha", 1)), c.input(4));
  if (!c.has_input(7)) return {scale_sums(b, sums, factor)};
  Val scaled = scale_sums(b, sums, b.div(factor, single_scale(c, 7)));
  return {to_quantized(b, scaled, single(c, 8), c.input(8)->dtype())};
}

// The inputs are both operands, their scales, their zero points and a bias.
Vals lower_matmul_to_float(NodeContext& c) {
  Builder& b = c.b;
  check_scale(c, 2);
  check_scale(c, 3);
  Val sums = lower_as(c, "MatMulInteger",
                      {c.input(0), c.input(1), c.optional_input(4), c.optional_input(5)})[0];
  Val y = scale_sums(b, sums, b.mul(widen(b, c.input(2)), widen(b, c.input(3))));
  if (c.has_input(6)) check_broadcasts_to(c.input(6), y, "the bias");
  return {b.cast(add_optional(b, y, widen(b, c.optional_input(6))), c.input(2)->dtype())};
}

Vals lower_dynamic_matmul(NodeContext& c) {
  const Vals a = lower_as(c, "DynamicQuantizeLinear", {c.input(0)});
  return lower_with(
      c, lower_matmul_to_float,
      {a[0], c.input(1), a[1], c.input(2), a[2], c.optional_input(3), c.optional_input(4)});
}

// The weights are expanded to floats, and the activations are never quantised.
Vals lower_dynamic_lstm(NodeContext& c) {
  Builder& b = c.b;
  const auto weights = [&](int index, int scale) {
    // One for each direction, or for each of its columns.
    const auto parameter = [&](int at) {
      Val value = input_of_rank(c, at, 1, 2);
      return b.unsqueeze(value, value->rank() == 1 ? Ints{1, 2} : Ints{1});
    };
    Val w = b.mul(centered(b, input_of_rank(c, index, 3), parameter(scale + 1)), parameter(scale));
    return b.transpose(w, {0, 2, 1});
  };
  Vals inputs{c.input(0), weights(1, 8), weights(2, 10)};
  for (int index = 3; index < 8; ++index) inputs.push_back(c.optional_input(index));
  return lower_as(c, "LSTM", inputs);
}

// Inputs 2 to 6 are quantised. Their scales begin at input 8, and their zero points at 13.
Vals lower_embed_norm(NodeContext& c) {
  Vals inputs{c.input(0), c.optional_input(1)};
  for (int index = 2; index < 7; ++index) {
    inputs.push_back(c.has_input(index) ? dequantized(c, index, index + 6, index + 11) : nullptr);
  }
  inputs.push_back(c.optional_input(7));
  return lower_as(c, "EmbedLayerNormalization", inputs);
}

// These served 4- and 16-bit integers before the standard ones did.
Vals lower_standard(NodeContext& c) {
  return lower_as(c, c.node.op_type, {c.input(0), c.input(1), c.optional_input(2)});
}

constexpr OperatorRow kRows[] = {
    {"DequantizeLinear", lower_standard, "axis", kMicrosoft},
    {"DynamicQuantizeLSTM", lower_dynamic_lstm,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     kMicrosoft},
    {"DynamicQuantizeMatMul", lower_dynamic_matmul, "", kMicrosoft},
    {"MatMulIntegerToFloat", lower_matmul_to_float, "", kMicrosoft},
    {"NhwcMaxPool", lower_nhwc_max_pool, "auto_pad ceil_mode dilations kernel_shape pads strides",
     kMicrosoft},
    {"QEmbedLayerNormalization", lower_embed_norm, "epsilon", kMicrosoft},
    {"QGemm", lower_gemm, "alpha transA transB", kMicrosoft},
    {"QLinearAdd", lower_binary<ScalarOp::kAdd>, "", kMicrosoft},
    {"QLinearAveragePool", lower_unary,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", kMicrosoft},
    {"QLinearConcat", lower_concat, "axis", kMicrosoft},
    {"QLinearConv", lower_conv, "auto_pad channels_last dilations group kernel_shape pads strides",
     kMicrosoft},
    {"QLinearGlobalAveragePool", lower_unary, "channels_last", kMicrosoft},
    {"QLinearLeakyRelu", lower_unary, "alpha", kMicrosoft},
    {"QLinearMul", lower_binary<ScalarOp::kMul>, "", kMicrosoft},
    {"QLinearSigmoid", lower_unary, "", kMicrosoft},
    {"QLinearSoftmax", lower_softmax, "axis opset", kMicrosoft},
    {"QLinearWhere", lower_where, "", kMicrosoft},
    {"QuantizeLinear", lower_standard, "axis", kMicrosoft},
};

}  // namespace

OperatorRows microsoft_quantized_operators() { return kRows; }

}  // namespace oarlock::onnx
