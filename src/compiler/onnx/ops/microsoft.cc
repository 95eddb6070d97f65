// The fused operators that ONNX Runtime's optimisers write, other than attention. They are taken
// apart again, for the passes to fuse.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/composition.h"
#include "compiler/onnx/ops/named_activation.h"
#include "compiler/onnx/ops/operands.h"

namespace oarlock::onnx {
namespace {

// An activation of input 0, plus the bias in input 1 if there is one.
template <ScalarOp kOp>
Vals lower_biased(NodeContext& c) {
  Val x = widen(c.b, c.input(0));
  if (c.has_input(1)) x = c.b.add(x, wide_input(c, 1, {x->dim(-1)}));
  return {c.b.cast(c.b.map(kOp, {x}), c.input(0)->dtype())};
}

Vals lower_quick_gelu(NodeContext& c) {
  return lower_as(c, "Swish", {c.input(0)}, {{"alpha", c.number("alpha", 1.702F)}});
}

// The mean of each row of x, or null without `center`, and the inverse of its deviation.
std::pair<Val, Val> row_statistics(Builder& b, Val x, double epsilon, bool center) {
  Val mean = center ? b.reduce("mean", x, {-1}) : nullptr;
  if (center) x = b.sub(x, mean);
  Val variance = b.reduce("mean", b.mul(x, x), {-1});
  return {mean, b.div(1, b.map(ScalarOp::kSqrt, {b.add(variance, epsilon)}))};
}

template <bool kCenter>
Vals lower_skip_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, input_of_rank(c, 0, 2, 3));
  const Dims row{x->dim(-1)};
  // The bias goes first, as it may join the product that made x.
  Val sum = add_optional(b, x, wide_input(c, kCenter ? 4 : 3, row));
  sum = b.reshape(b.add(sum, widen(b, c.input(1))), x->shape());
  const double epsilon = c.number("epsilon", 1e-12);
  Val y = b.norm(sum, -1, epsilon, kCenter, wide_input(c, 2, row),
                 kCenter ? wide_input(c, 3, row) : nullptr);
  const DType dtype = c.input(0)->dtype();
  Vals results{b.cast(y, dtype), nullptr, nullptr, b.cast(sum, dtype)};
  if (c.wants_output(1) || c.wants_output(2)) {
    const auto [mean, inverse] = row_statistics(b, sum, epsilon, kCenter);
    results[1] =
        mean ? b.cast(mean, DType::kFloat32) : b.full(inverse->shape(), DType::kFloat32, 0);
    results[2] = b.cast(inverse, DType::kFloat32);
  }
  return results;
}

Vals lower_simplified_norm(NodeContext& c) {
  Builder& b = c.b;
  Val x = widen(b, c.input(0));
  const int axis = normalize_axis(c.integer("axis", -1), x->rank());
  Val rows = merge_axes_from(b, x, axis);
  const double epsilon = c.number("epsilon", 1e-5F);
  Val scale = b.cast(c.input(1), x->dtype());
  Val y = scale->shape() == sizes_between(x, axis, x->rank())
              ? b.norm(rows, -1, epsilon, false, b.reshape(scale, {rows->dim(-1)}))
              : b.mul(b.reshape(b.norm(rows, -1, epsilon, false), x->shape()), scale);
  Vals results{b.cast(b.reshape(y, x->shape()), c.input(1)->dtype())};
  if (c.wants_output(1)) {
    Dims shape = sizes_between(x, 0, axis);
    shape.resize(x->rank(), 1);
    Val inverse = b.reshape(row_statistics(b, rows, epsilon, false).second, shape);
    results.push_back(b.cast(inverse, c.dtype("stash_type", DType::kFloat32)));
  }
  return results;
}

Vals lower_embed_norm(NodeContext& c) {
  Builder& b = c.b;
  Val words = input_of_rank(c, 0, 2);
  const Dims shape{words->dim(0), words->dim(1), input_of_rank(c, 2, 2)->dim(1)};
  const auto embed = [&](int table, Val ids) {
    return widen(b, b.gather(input_of_rank(c, table, 2), ids, 0));
  };
  Val positions = c.has_input(8) ? c.input(8) : b.iota(words->dim(1));
  Val sum = b.add(embed(2, words), embed(3, positions));
  if (c.has_input(1)) sum = b.add(sum, embed(4, c.input(1)));
  sum = b.reshape(sum, shape);
  Val y = b.norm(sum, -1, c.number("epsilon", 1e-12), true, wide_input(c, 5, {shape[2]}),
                 wide_input(c, 6, {shape[2]}));
  Val lengths = b.full({shape[0]}, DType::kInt32, 0);
  if (Val mask = wide_input(c, 7, words->shape())) {
    lengths = b.reduce("sum", b.cast(b.equal(mask, 1), DType::kInt32), {1}, false);
  }
  const DType dtype = c.input(2)->dtype();
  return {b.cast(y, dtype), lengths, b.cast(sum, dtype)};
}

Vals lower_fused_matmul(NodeContext& c) {
  Builder& b = c.b;
  const auto operand = [&](int index, std::string_view batch, std::string_view matrix) {
    Val x = widen(b, input_of_rank_at_least(c, index, c.flag(batch) ? 3 : 1));
    if (c.flag(batch)) x = b.move_axis(x, 0, -2);
    return c.flag(matrix) && x->rank() > 1 ? b.move_axis(x, -1, -2) : x;
  };
  Val y = b.matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const double alpha = c.number("alpha", 1);
  return {b.cast(alpha == 1 ? y : b.mul(y, alpha), c.input(0)->dtype())};
}

Val activated(const NodeContext& c, Val x, std::span<const double> parameters) {
  if (!c.has("activation")) return x;
  Activation activation(c.text("activation"));
  activation.take_alpha(parameters);
  activation.take_beta(parameters);
  return activation.apply(c.b, x);
}

Vals lower_fused_conv(NodeContext& c) {
  Val y = lower_as(c, "Conv", {c.input(0), c.input(1), c.optional_input(2)})[0];
  y = add_optional(c.b, y, c.optional_input(3));
  return {activated(c, y, c.numbers("activation_params"))};
}

Vals lower_fused_gemm(NodeContext& c) {
  Val y = lower_as(c, "Gemm", {c.input(0), c.input(1), c.optional_input(2)})[0];
  Doubles parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta"}) {
    if (c.has(name)) parameters.push_back(c.number(name));
  }
  return {activated(c, y, parameters)};
}

constexpr OperatorRow kRows[] = {
    {"SimplifiedLayerNormalization", lower_simplified_norm, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", lower_simplified_norm, "axis epsilon stash_type", kMicrosoft},
    {"SkipLayerNormalization", lower_skip_norm<true>, "epsilon", kMicrosoft},
    {"SkipSimplifiedLayerNormalization", lower_skip_norm<false>, "epsilon", kMicrosoft},
    {"EmbedLayerNormalization", lower_embed_norm, "epsilon mask_index_type", kMicrosoft},
    {"Gelu", lower_biased<ScalarOp::kGelu>, "", kMicrosoft},
    {"BiasGelu", lower_biased<ScalarOp::kGelu>, "", kMicrosoft},
    {"FastGelu", lower_biased<ScalarOp::kGeluTanh>, "", kMicrosoft},
    {"QuickGelu", lower_quick_gelu, "alpha", kMicrosoft},
    {"FusedMatMul", lower_fused_matmul, "alpha transA transB transBatchA transBatchB", kMicrosoft},
    {"FusedConv", lower_fused_conv,
     "activation activation_params auto_pad dilations group kernel_shape pads strides", kMicrosoft},
    {"FusedGemm", lower_fused_gemm,
     "activation activation_alpha activation_beta alpha beta transA transB", kMicrosoft},
};

}  // namespace

OperatorRows microsoft_operators() { return kRows; }

}  // namespace oarlock::onnx
