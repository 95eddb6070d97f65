// Activation functions, as chains of elementwise steps that the passes fuse.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/named_activation.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

// Works on a native float type.
using Formula = Val (*)(NodeContext&, Val x);

// One of those that recurrent operators can name too, under the operator's own name.
Val named(NodeContext& c, Val x) {
  const auto given = [&](std::string_view name) {
    return c.has(name) ? Doubles{c.number(name)} : Doubles{};
  };
  const Doubles alpha = given("alpha");
  const Doubles beta = given("beta");
  std::span<const double> alphas = alpha;
  std::span<const double> betas = beta;
  Activation activation(c.node.op_type);
  activation.take_alpha(alphas);
  activation.take_beta(betas);
  return activation.apply(c.b, x);
}

Val celu(NodeContext& c, Val x) {
  const double alpha = c.number("alpha", 1);
  Val curve = c.b.mul(c.b.map(kExpm1, {c.b.div(x, alpha)}), alpha);
  return c.b.where(c.b.less(x, 0), curve, x);
}

Val gelu(NodeContext& c, Val x) {
  return c.b.map(choice(c, "approximate", {"none", "tanh"}) == "tanh" ? kGeluTanh : kGelu, {x});
}

Val hard_swish(NodeContext& c, Val x) {
  return c.b.mul(x, c.b.min(c.b.max(c.b.add(c.b.mul(x, 1.0 / 6), 0.5), 0), 1));
}

Val parametric_softplus(NodeContext& c, Val x) {
  return c.b.mul(c.b.map(kSoftplus, {c.b.mul(x, c.number("beta"))}), c.number("alpha"));
}

Val mish(NodeContext& c, Val x) { return c.b.mul(x, c.b.map(kTanh, {c.b.map(kSoftplus, {x})})); }

Val selu(NodeContext& c, Val x) {
  const bool is_rounded = c.opset() < 6;
  const double alpha = c.number("alpha", is_rounded ? 1.6732F : 1.67326319217681884765625);
  const double gamma = c.number("gamma", is_rounded ? 1.0507F : 1.05070102214813232421875);
  return c.b.mul(c.b.where(c.b.less(x, 0), c.b.mul(c.b.map(kExpm1, {x}), alpha), x), gamma);
}

Val shrink(NodeContext& c, Val x) {
  const double threshold = c.number("lambd", 0.5);
  const double bias = c.number("bias", 0);
  Val upper = c.b.where(c.b.less(threshold, x), c.b.sub(x, bias), 0);
  return c.b.where(c.b.less(x, -threshold), c.b.add(x, bias), upper);
}

Val swish(NodeContext& c, Val x) {
  const double alpha = c.number("alpha", 1);
  if (alpha == 1) return c.b.map(kSilu, {x});
  return c.b.mul(x, c.b.map(kSigmoid, {c.b.mul(x, alpha)}));
}

template <Formula kFormula>
Vals lower_activation(NodeContext& c) {
  Val x = c.input(0);
  return {c.b.cast(kFormula(c, widen_to_float(c.b, x)), x->dtype())};
}

template <Formula kFormula>
Vals lower_gated(NodeContext& c) {
  Val gate = c.input(0);
  Val value = required_wide_input(c, 1, gate->shape());
  return {c.b.cast(c.b.mul(kFormula(c, widen(c.b, gate)), value), gate->dtype())};
}

Vals lower_relu(NodeContext& c) { return {c.b.max(c.input(0), 0)}; }

Vals lower_prelu(NodeContext& c) {
  Val x = c.input(0);
  Val slope = c.input(1);
  // Before opset 7 nothing broadcast from the right: a vector has a slope for each channel.
  if (c.opset() < 7 && slope->rank() == 1 && x->rank() > 2 &&
      is_equal(slope->dim(0), x->dim(1)) != 0) {
    slope = align_with_axis(c.b, slope, 1, x->rank());
  }
  return {c.b.where(c.b.less(x, 0), c.b.mul(x, slope), x)};
}

constexpr OperatorRow kRows[] = {
    {"Affine", lower_activation<named>, "alpha beta"},
    {"Celu", lower_activation<celu>, "alpha"},
    {"Elu", lower_activation<named>, "alpha"},
    {"GeGLU", lower_gated<gelu>, "approximate"},
    {"Gelu", lower_activation<gelu>, "approximate"},
    {"HardSigmoid", lower_activation<named>, "alpha beta"},
    {"HardSwish", lower_activation<hard_swish>},
    {"LeakyRelu", lower_activation<named>, "alpha"},
    {"Mish", lower_activation<mish>},
    {"PRelu", lower_prelu},
    {"ParametricSoftplus", lower_activation<parametric_softplus>, "alpha beta"},
    {"Relu", lower_relu},
    {"ScaledTanh", lower_activation<named>, "alpha beta"},
    {"Selu", lower_activation<selu>, "alpha gamma"},
    {"Shrink", lower_activation<shrink>, "bias lambd"},
    {"Softsign", lower_activation<named>},
    {"SwiGLU", lower_gated<swish>, "alpha"},
    {"Swish", lower_activation<swish>, "alpha"},
    {"ThresholdedRelu", lower_activation<named>, "alpha"},
};

}  // namespace

OperatorRows activation_operators() { return kRows; }

}  // namespace oarlock::onnx
