// Makes one prim::kIntegerMatMul of a quantised product, its scaling and the quantising after it,
// whether the model spells them with integer operators or as floats between Q and DQ nodes.
#include <climits>

#include "compiler/ir/byte_products.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantization_match.h"
#include "program/primitives/integer.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

using Input = prim::IntegerMatMulInput;

// The sums of a deeper product could wrap, which those of floats do not.
constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);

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

struct Factor {
  ir::Codes codes;
  Val scales;
};

// 8-bit codes whose scales and zero points vary along `axis` at most.
std::optional<Factor> as_factor(ir::Builder& b, Val value, std::optional<int> axis) {
  const std::optional<Dequantized> parts = as_dequantized(value);
  if (!parts || info_of(parts->codes->dtype()).bits != 8) return {};
  for (Val parameter : {parts->scales, parts->zero_points}) {
    if (parameter && !(axis ? varies_only_along(parameter, value, *axis) : is_single(parameter)))
      return {};
  }
  Val zero_points = integer_zero_points(b, parts->zero_points, parts->codes->dtype());
  if (!zero_points) return {};
  return Factor{{parts->codes, zero_points}, flat(b, parts->scales)};
}

Val multiply_codes(ir::Builder& b, const Node& matmul) {
  Val weights = matmul.inputs[1];
  if (matmul.output()->dtype() != DType::kFloat32 || !weights->is_static || weights->rank() != 2 ||
      weights->dim(0).constant() > kMostDepth) {
    return nullptr;
  }
  const ViewChain left_views(matmul.inputs[0]);
  std::optional<Factor> left = as_factor(b, left_views.source(), {});
  if (!left) return nullptr;
  std::optional<int> column_axis;
  const ViewChain right_views(weights);
  const Node* transpose = weights->produced_by(prim::kTranspose);
  if (right_views.source() == (transpose ? transpose->inputs[0] : weights))
    column_axis = transpose ? 0 : 1;
  std::optional<Factor> right = as_factor(b, right_views.source(), column_axis);
  if (!right) return nullptr;
  left->codes.values = left_views.of(b, left->codes.values);
  right->codes.values = right_views.of(b, right->codes.values);
  return ir::integer_matmul(b, left->codes, right->codes, b.mul(left->scales, right->scales));
}

struct BiasedProduct {
  const Node* product = nullptr;
  Val bias = nullptr;  // Optional.
};

// A product, or its sum with a value for each column. Nothing else uses either.
BiasedProduct as_biased_product(const Rewriter& rewriter, Val value) {
  BiasedProduct found{rewriter.sole(value, prim::kIntegerMatMul)};
  if (!rewriter.sole(value, prim::kMap)) return found;
  found.bias = match_either_way(value, ScalarOp::kAdd, [&](Val sums, Val bias) -> Val {
    found.product = is_per_column(bias, sums) ? rewriter.sole(sums, prim::kIntegerMatMul) : nullptr;
    return found.product ? bias : nullptr;
  });
  return found;
}

Val take_scales(Rewriter& rewriter, Val real, Val scales) {
  if (real->dtype() != DType::kFloat32 || !rewriter.sole(real, prim::kMap)) return nullptr;
  Val sums = before_cast(real);
  if (sums->dtype() != DType::kInt32 || !is_per_column(scales, real)) return nullptr;
  const auto [product, bias] = as_biased_product(rewriter, sums);
  if (!product) return nullptr;
  ir::Builder& b = rewriter.b;
  b.origins = product->origins;
  Vals inputs = product->inputs;
  if (bias) inputs[Input::kBias] = b.add(inputs[Input::kBias], flat(b, bias));
  inputs.push_back(flat(b, scales));
  return b.apply(prim::kIntegerMatMul, std::move(inputs),
                 {{"dtype", as_attribute(DType::kFloat32)}}, product->dims);
}

Val take_rounding(Rewriter& rewriter, Val codes) {
  const std::optional<Quantized> quantized = as_quantized(codes);
  if (!quantized || (quantized->scales && !is_per_column(quantized->scales, codes))) return nullptr;
  const std::optional<CodeBounds> bounds = code_bounds(rewriter, *quantized, codes->dtype());
  if (!bounds) return nullptr;
  const auto [product, bias] = as_biased_product(rewriter, bounds->real);
  if (!product) return nullptr;
  ir::Builder& b = rewriter.b;
  b.origins = product->origins;
  const auto in_codes = [&](Val x) {
    return quantized->scales ? b.div(x, flat(b, quantized->scales)) : x;
  };
  Vals inputs = product->inputs;
  inputs[Input::kScales] = in_codes(inputs[Input::kScales]);
  inputs.push_back(bias ? in_codes(flat(b, bias)) : b.scalar(DType::kFloat32, 0));
  return b.apply(prim::kIntegerMatMul, std::move(inputs),
                 {{"dtype", as_attribute(codes->dtype())},
                  {"zero_point", bounds->zero_point},
                  {"lower", bounds->lower},
                  {"upper", bounds->upper}},
                 product->dims);
}

}  // namespace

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
