// Makes one prim::kIntegerConv of a convolution between Q and DQ nodes, with its activation and its
// residual sum. Images are channels-last by now, so no transposes stand between those.
#include "compiler/passes/integer_convs.h"

#include <algorithm>

#include "compiler/ir/integer_conv.h"
#include "compiler/passes/integer_products.h"
#include "compiler/passes/passes.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

Val convolve_codes(Rewriter& rewriter, Node& conv) {
  ir::Builder& b = rewriter.b;
  if (!conv.is(prim::kConv) || conv.output()->is_static || !ir::builds_for_cpu(b) ||
      conv.output()->dtype() != DType::kFloat32) {
    return nullptr;
  }
  Val weights = conv.inputs[1];
  if (!weights->is_static || weights->type.count() == 0 ||
      weights->type.count().constant() / weights->dim(-1).constant() > kMostExactDepth) {
    return nullptr;
  }
  const std::optional<Factor> image = as_factor(b, conv.inputs[0], false);
  const std::optional<Factor> filter = image ? as_factor(b, weights, true) : std::nullopt;
  if (!filter) return nullptr;
  return ir::integer_conv(b, image->codes, filter->codes, conv.attributes(), conv.dims,
                          b.mul(image->scales, filter->scales));
}

// The convolution that gave the codes, if only this dequantising of them needs its result.
const Node* sole_conv(const Rewriter& rewriter, Val real, Val codes) {
  for (; real != codes; real = real->producer->inputs[0]) {
    if (!rewriter.sole(real, prim::kMap)) return nullptr;
  }
  return rewriter.sole(codes, prim::kIntegerConv);
}

Val rebuild(ir::Builder& b, const Node& conv, Vals inputs, Attributes attributes) {
  b.origins = conv.origins;
  return b.apply(prim::kIntegerConv, std::move(inputs), std::move(attributes), conv.dims);
}

// A Relu or Clip that the quantiser kept, between two equal codings.
Val take_bounds(Rewriter& rewriter, const CodeBounds& bounds, const Coding& coding) {
  const std::optional<Coded> coded = as_coded(rewriter.b.module(), bounds.real);
  if (!coded || coded->coding != coding) return nullptr;
  const Node* conv = sole_conv(rewriter, bounds.real, coded->codes);
  if (!conv) return nullptr;
  Attributes attributes = conv->attributes();
  for (const std::string side : {"lower", "upper"}) {
    const std::string name = prim::has_residual(conv->op) ? "sum_" + side : side;
    attributes.set(name, std::clamp(attributes.integer(name), bounds.lower, bounds.upper));
  }
  return rebuild(rewriter.b, *conv, conv->inputs, std::move(attributes));
}

// The convolution that gives one side of a sum, as codes of the sum's type.
struct Summand {
  const Node* conv = nullptr;
  double scale = 1;  // Of a step of those codes, in steps of the sum's.
  bool is_rounded = false;
};

Summand as_summand(Rewriter& rewriter, Val real, const Coding& sum) {
  ir::Builder& b = rewriter.b;
  if (const std::optional<Coded> coded = as_coded(b.module(), real)) {
    const Node* conv = sole_conv(rewriter, real, coded->codes);
    if (!conv || prim::has_residual(conv->op) || coded->coding.dtype != sum.dtype ||
        static_cast<double>(conv->attributes().integer("zero_point")) != coded->coding.zero_point) {
      return {};
    }
    return {conv, coded->coding.scale / sum.scale, true};
  }
  // Quantisation-aware training leaves this side in floats. The bounds then go unused.
  Val codes =
      round_product(rewriter, {real, 0, 0, 0}, b.scalar(DType::kFloat32, sum.scale), sum.dtype);
  return {codes ? codes->produced_by(prim::kIntegerConv) : nullptr};
}

Val take_residual(Rewriter& rewriter, Val own, Val other, const CodeBounds& bounds,
                  const Coding& coding) {
  ir::Builder& b = rewriter.b;
  const ViewChain views(other);
  const std::optional<Coded> residual = as_coded(b.module(), views.source());
  if (!residual || own->shape() != other->shape() || residual->coding.dtype != coding.dtype)
    return nullptr;
  const auto [conv, scale, is_rounded] = as_summand(rewriter, own, coding);
  if (!conv) return nullptr;
  Attributes attributes = conv->attributes();
  if (!is_rounded) attributes.set("unrounded", int64_t{1});
  attributes.set("product_scale", scale);
  attributes.set("residual_scale", residual->coding.scale / coding.scale);
  attributes.set("residual_zero_point", static_cast<int64_t>(residual->coding.zero_point));
  attributes.set("sum_zero_point", bounds.zero_point);
  attributes.set("sum_lower", bounds.lower);
  attributes.set("sum_upper", bounds.upper);
  Vals inputs = conv->inputs;
  inputs.push_back(views.of(b, residual->codes));
  return rebuild(b, *conv, std::move(inputs), std::move(attributes));
}

Val extend_conv(Rewriter& rewriter, Node& node) {
  const std::optional<Quantized> quantized = as_quantized(node.output());
  if (!quantized || node.output()->is_static || !ir::builds_for_cpu(rewriter.b)) return nullptr;
  const DType dtype = node.output()->dtype();
  const std::optional<Coding> coding = coding_of(rewriter.b.module(), *quantized, dtype);
  const auto bounds = coding ? code_bounds(rewriter, *quantized, dtype) : std::nullopt;
  if (!bounds) return nullptr;
  if (Val bounded = take_bounds(rewriter, *bounds, *coding)) return bounded;
  if (!rewriter.sole(bounds->real, prim::kMap)) return nullptr;
  return match_either_way(bounds->real, ScalarOp::kAdd, [&](Val own, Val other) {
    return take_residual(rewriter, own, other, *bounds, *coding);
  });
}

bool computes_on_codes(const ir::Module& module) {
  bool found = false;
  ir::for_each_node(module.main, [&](const Node& node) {
    for (Val input : node.inputs) found |= !input->is_static && prim::is_byte(input->dtype());
  });
  return found;
}

}  // namespace

void fuse_integer_convs(ir::Module& module) {
  if (!computes_on_codes(module)) return;
  Rewriter::run(module, &convolve_codes);
  quantize_early(module);
  fold_padding(module);
  fold_channel_scales(module);
  fuse_integer_products(module);
  Rewriter::run(module, &extend_conv);
}

}  // namespace oarlock::passes
