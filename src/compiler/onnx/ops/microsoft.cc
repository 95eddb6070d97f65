// The fused operators that ONNX Runtime's optimisers write, other than attention. They are taken
// apart again, for the passes to fuse.
#include <climits>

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
  Builder& b = c.b;
  Val x = widen(b, c.input(0));
  const double alpha = c.number("alpha", 1.702F);
  Val y = alpha == 1 ? b.map(ScalarOp::kSilu, {x})
                     : b.mul(x, b.map(ScalarOp::kSigmoid, {b.mul(x, alpha)}));
  return {b.cast(y, c.input(0)->dtype())};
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
  const Dims normalised(x->shape().begin() + axis, x->shape().end());
  Dims shape(x->shape().begin(), x->shape().begin() + axis);
  shape.push_back(product(normalised));
  Val rows = b.reshape(x, shape);
  const double epsilon = c.number("epsilon", 1e-5F);
  Val scale = b.cast(c.input(1), x->dtype());
  Val y = scale->shape() == normalised
              ? b.norm(rows, -1, epsilon, false, b.reshape(scale, {shape.back()}))
              : b.mul(b.reshape(b.norm(rows, -1, epsilon, false), x->shape()), scale);
  Vals results{b.cast(b.reshape(y, x->shape()), c.input(1)->dtype())};
  if (c.wants_output(1)) {
    shape.back() = 1;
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
    Val x = widen(b, input_of_rank(c, index, c.flag(batch) ? 3 : 1, INT_MAX));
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

int64_t field_bits(const NodeContext& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorKind::kModel, "bits must be 2, 4 or 8");
  return bits;
}

// The `bits`-wide fields of bytes [..., n], lowest first, as [..., n * 8 / bits].
Val unpack_fields(Builder& b, Val bytes, int64_t bits) {
  if (bytes->dtype() != DType::kUInt8) fail(ErrorKind::kModel, "packed weights must be uint8");
  if (bits == 8) return bytes;
  Val shifts = b.cast(b.mul(b.iota(8 / bits), static_cast<int>(bits)), DType::kUInt8);
  Val shifted = b.map(ScalarOp::kShiftRight, {b.unsqueeze(bytes, {-1}), shifts});
  Val fields = b.map(ScalarOp::kAnd, {shifted, (1 << bits) - 1});
  Dims shape = bytes->shape();
  shape.back() = shape.back() * (8 / bits);
  return b.reshape(fields, shape);
}

// The weights are expanded to floats, once if they are constant.
Vals lower_matmul_nbits(NodeContext& c) {
  Builder& b = c.b;
  const int64_t bits = field_bits(c);
  if (c.has_input(4) || c.flag("weight_prepacked")) {
    fail(ErrorKind::kModel, "g_idx and weight_prepacked are not supported");
  }
  Val x = widen(b, c.input(0));
  const Dim depth = positive_integer(c, "K");
  const Dim columns = positive_integer(c, "N");
  const Dim block = positive_integer(c, "block_size");
  const Dim blocks = ceil_div(depth, block);
  const auto unpacked = [&](int index, const Dim& count) {
    Val bytes = b.reshape(c.input(index), {columns, ceil_div(count * bits, 8)});
    return b.slice(unpack_fields(b, bytes, bits), 1, 0, count);
  };
  const auto by_block = [&](Val values, const Dim& each) {
    return b.cast(b.reshape(values, {columns, blocks, each}), x->dtype());
  };
  Val zero = b.scalar(x->dtype(), 1 << (bits - 1));
  if (c.has_input(3)) {
    zero = by_block(is_float(c.input(3)->dtype()) ? c.input(3) : unpacked(3, blocks), 1);
  }
  Val w = b.mul(b.sub(by_block(unpacked(1, blocks * block), block), zero), by_block(c.input(2), 1));
  w = b.slice(b.reshape(w, {columns, blocks * block}), 1, 0, depth);
  Val y = add_optional(b, b.matmul(x, b.transpose(w, {1, 0})), wide_input(c, 5, {columns}));
  return {b.cast(y, c.input(0)->dtype())};
}

// Only the rows that are asked for are expanded, unless the blocks lie along the same axis.
Vals lower_gather_blocks(NodeContext& c) {
  Builder& b = c.b;
  const int rank = input_of_rank_at_least(c, 0, 1)->rank();
  const int along = normalize_axis(c.integer("gather_axis", 0), rank);
  int64_t axis = normalize_axis(c.integer("quantize_axis", 1), rank);
  const bool gathers_first = axis != along;
  Val indices = c.input(1);
  const auto rows = [&](int index) {
    Val x = input_of_rank(c, index, rank);
    return gathers_first ? b.gather(x, indices, along) : x;
  };
  Val data = rows(0);
  Val scales = rows(2);
  Val zero_points = c.has_input(3) ? rows(3) : nullptr;
  if (data->dtype() == DType::kUInt8) {
    if (axis != rank - 1) fail(ErrorKind::kModel, "blocks of bytes must lie along the last axis");
    const int64_t bits = field_bits(c);
    data = unpack_fields(b, data, bits);
    zero_points = zero_points ? b.slice(unpack_fields(b, zero_points, bits), -1, 0, scales->dim(-1))
                              : b.scalar(DType::kUInt8, 1 << (bits - 1));
  }
  if (axis > along) axis += indices->rank() - 1;
  Val y = lower_as(c, "DequantizeLinear", {data, scales, zero_points},
                   {{"axis", axis}, {"block_size", positive_integer(c, "block_size", 128)}})[0];
  return {gathers_first ? y : b.gather(y, indices, along)};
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
    {"GatherBlockQuantized", lower_gather_blocks, "bits block_size gather_axis quantize_axis",
     kMicrosoft},
    {"MatMulNBits", lower_matmul_nbits, "K N accuracy_level bits block_size weight_prepacked",
     kMicrosoft},
};

}  // namespace

OperatorRows microsoft_operators() { return kRows; }

}  // namespace oarlock::onnx
