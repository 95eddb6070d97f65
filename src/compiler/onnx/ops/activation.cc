// Activation functions, as chains of elementwise steps that the passes fuse.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

// Works on a native float type.
using Activation = Val (*)(NodeContext&, Val x);

Val exponential_unit(Builder& b, Val x, double alpha) {
  return b.where(b.less(x, 0), b.mul(b.map(kExpm1, {x}), alpha), x);
}

Val clamped_line(Builder& b, Val x, double slope, double offset) {
  return b.max(b.min(b.add(b.mul(x, slope), offset), 1), 0);
}

Val celu(NodeContext& c, Val x) {
  const double alpha = c.number("alpha", 1);
  Val curve = c.b.mul(c.b.map(kExpm1, {c.b.div(x, alpha)}), alpha);
  return c.b.where(c.b.less(x, 0), curve, x);
}

Val elu(NodeContext& c, Val x) { return exponential_unit(c.b, x, c.number("alpha", 1)); }

Val gelu(NodeContext& c, Val x) {
  const std::string form = c.text("approximate", "none");
  if (form != "none" && form != "tanh") {
    fail(ErrorKind::kModel, "'approximate' must be none or tanh, not '{}'", form);
  }
  return c.b.map(form == "tanh" ? kGeluTanh : kGelu, {x});
}

Val hard_sigmoid(NodeContext& c, Val x) {
  return clamped_line(c.b, x, c.number("alpha", 0.2F), c.number("beta", 0.5));
}

Val hard_swish(NodeContext& c, Val x) { return c.b.mul(x, clamped_line(c.b, x, 1.0 / 6, 0.5)); }

Val leaky_relu(NodeContext& c, Val x) {
  return c.b.where(c.b.less(x, 0), c.b.mul(x, c.number("alpha", 0.01F)), x);
}

Val mish(NodeContext& c, Val x) { return c.b.mul(x, c.b.map(kTanh, {c.b.map(kSoftplus, {x})})); }

Val selu(NodeContext& c, Val x) {
  const bool is_rounded = c.opset() < 6;
  const double alpha = c.number("alpha", is_rounded ? 1.6732F : 1.67326319217681884765625);
  const double gamma = c.number("gamma", is_rounded ? 1.0507F : 1.05070102214813232421875);
  return c.b.mul(exponential_unit(c.b, x, alpha), gamma);
}

Val shrink(NodeContext& c, Val x) {
  const double threshold = c.number("lambd", 0.5);
  const double bias = c.number("bias", 0);
  Val upper = c.b.where(c.b.less(threshold, x), c.b.sub(x, bias), 0);
  return c.b.where(c.b.less(x, -threshold), c.b.add(x, bias), upper);
}

Val softsign(NodeContext& c, Val x) { return c.b.div(x, c.b.add(c.b.map(kAbs, {x}), 1)); }

Val swish(NodeContext& c, Val x) {
  const double alpha = c.number("alpha", 1);
  if (alpha == 1) return c.b.map(kSilu, {x});
  return c.b.mul(x, c.b.map(kSigmoid, {c.b.mul(x, alpha)}));
}

Val thresholded_relu(NodeContext& c, Val x) {
  return c.b.where(c.b.less(c.number("alpha", 1), x), x, 0);
}

template <Activation kActivation>
Vals lower_activation(NodeContext& c) {
  Val x = c.input(0);
  return {c.b.cast(kActivation(c, widen_to_float(c.b, x)), x->dtype())};
}

template <Activation kActivation>
Vals lower_gated(NodeContext& c) {
  Val gate = c.input(0);
  Val value = c.input(1);
  check_broadcasts_to(value, gate, "the value");
  check_broadcasts_to(gate, value, "the gate");
  return {c.b.cast(c.b.mul(kActivation(c, widen(c.b, gate)), widen(c.b, value)), gate->dtype())};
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
    {"Celu", lower_activation<celu>, "alpha"},
    {"Elu", lower_activation<elu>, "alpha"},
    {"GeGLU", lower_gated<gelu>, "approximate"},
    {"Gelu", lower_activation<gelu>, "approximate"},
    {"HardSigmoid", lower_activation<hard_sigmoid>, "alpha beta"},
    {"HardSwish", lower_activation<hard_swish>},
    {"LeakyRelu", lower_activation<leaky_relu>, "alpha"},
    {"Mish", lower_activation<mish>},
    {"PRelu", lower_prelu},
    {"Relu", lower_relu},
    {"Selu", lower_activation<selu>, "alpha gamma"},
    {"Shrink", lower_activation<shrink>, "bias lambd"},
    {"Softsign", lower_activation<softsign>},
    {"SwiGLU", lower_gated<swish>, "alpha"},
    {"Swish", lower_activation<swish>, "alpha"},
    {"ThresholdedRelu", lower_activation<thresholded_relu>, "alpha"},
};

}  // namespace

OperatorRows activation_operators() { return kRows; }

}  // namespace oarlock::onnx
