// Makes one prim::kIntegerMatMul of a quantised product, its scaling and the quantising after it,
// whether the model spells them with integer operators or as floats between Q and DQ nodes.
// An integer convolution takes in its scaling and quantising in the same way.
#include "compiler/passes/integer_products.h"
#include "compiler/passes/biased_product.h"

#include "compiler/passes/passes.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"

namespace oarlock::passes {
namespace {

using Input = prim::IntegerMatMulInput;

bool is_single(Val value) { return value->type.count() == 1; }

// Whether it is the same along every axis of `whole` but one, and does not make that any larger.
bool varies_only_along(Val value, Val whole, int axis) {
  return value->rank() <= whole->rank() &&
         (is_single(value) || is_vector_along(value, whole, axis));
}

bool is_per_column(Val value, Val whole) {
  return varies_only_along(value, whole, whole->rank() - 1);
}

Val flat(ir::Builder& b, Val value) { return b.reshape(value, {value->type.count()}); }

Val multiply_codes(ir::Builder& b, const Node& matmul) {
  Val weights = matmul.inputs[1];
  if (matmul.output()->dtype() != DType::kFloat32 || !weights->is_static || weights->rank() != 2 ||
      weights->dim(0).constant() > kMostExactDepth) {
    return nullptr;
  }
  const std::optional<Factor> left = as_factor(b, matmul.inputs[0], false);
  const std::optional<Factor> right = left ? as_factor(b, weights, true) : std::nullopt;
  if (!right) return nullptr;
  return ir::integer_matmul(b, left->codes, right->codes, b.mul(left->scales, right->scales));
}

const Node* sole_product(const Rewriter& rewriter, Val value) {
  const Node* matmul = rewriter.sole(value, prim::kIntegerMatMul);
  return matmul ? matmul : rewriter.sole(value, prim::kIntegerConv);
}

Val take_scales(Rewriter& rewriter, Val real, Val scales) {
  if (real->dtype() != DType::kFloat32 || !rewriter.sole(real, prim::kMap)) return nullptr;
  Val sums = before_cast(real);
  if (sums->dtype() != DType::kInt32 || !is_per_column(scales, real)) return nullptr;
  const auto [product, bias] = as_biased_product(rewriter, sums, sole_product, is_per_column);
  if (!product) return nullptr;
  ir::Builder& b = rewriter.b;
  b.origins = product->origins;
  Vals inputs = product->inputs;
  if (bias) inputs[Input::kBias] = b.add(inputs[Input::kBias], flat(b, bias));
  inputs.push_back(flat(b, scales));
  Attributes attributes = product->attributes();
  attributes.set("dtype", as_attribute(DType::kFloat32));
  return b.apply(*product->op.primitive, std::move(inputs), std::move(attributes), product->dims);
}

Val take_rounding(Rewriter& rewriter, Val codes) {
  const std::optional<Quantized> quantized = as_quantized(codes);
  if (!quantized || (quantized->scales && !is_per_column(quantized->scales, codes))) return nullptr;
  const std::optional<CodeBounds> bounds = code_bounds(rewriter, *quantized, codes->dtype());
  return bounds ? round_product(rewriter, *bounds, quantized->scales, codes->dtype()) : nullptr;
}

}  // namespace

std::optional<Factor> as_factor(ir::Builder& b, Val value, bool per_column) {
  const ViewChain views(value);
  const std::optional<Dequantized> parts = as_dequantized(views.source());
  if (!parts || !prim::is_byte(parts->codes->dtype())) return {};
  const std::optional axis = per_column ? views.source_axis(value->rank() - 1) : std::nullopt;
  for (Val parameter : {parts->scales, parts->zero_points}) {
    if (!parameter) continue;
    if (!(axis ? varies_only_along(parameter, views.source(), *axis) : is_single(parameter)))
      return {};
  }
  Val zero_points = integer_zero_points(b, parts->zero_points, parts->codes->dtype());
  if (!zero_points) return {};
  return Factor{{views.of(b, parts->codes), zero_points}, flat(b, parts->scales)};
}

Val round_product(Rewriter& rewriter, const CodeBounds& bounds, Val scales, DType dtype) {
  const auto [product, bias] =
      as_biased_product(rewriter, bounds.real, sole_product, is_per_column);
  if (!product) return nullptr;
  ir::Builder& b = rewriter.b;
  b.origins = product->origins;
  const auto in_codes = [&](Val x) { return scales ? b.div(x, flat(b, scales)) : x; };
  Vals inputs = product->inputs;
  inputs[Input::kScales] = in_codes(inputs[Input::kScales]);
  inputs.push_back(bias ? in_codes(flat(b, bias)) : b.scalar(DType::kFloat32, 0));
  Attributes attributes = product->attributes();
  attributes.set("dtype", as_attribute(dtype));
  attributes.set("zero_point", bounds.zero_point);
  attributes.set("lower", bounds.lower);
  attributes.set("upper", bounds.upper);
  return b.apply(*product->op.primitive, std::move(inputs), std::move(attributes), product->dims);
}

void fuse_integer_products(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    if (node.output()->is_static || !ir::builds_for_cpu(rewriter.b)) return nullptr;
    if (node.is(prim::kMatMul)) return multiply_codes(rewriter.b, node);
    Val scaled = match_either_way(node.output(), ScalarOp::kMul, [&](Val real, Val scales) {
      return take_scales(rewriter, real, scales);
    });
    return scaled ? scaled : take_rounding(rewriter, node.output());
  });
}

}  // namespace oarlock::passes
