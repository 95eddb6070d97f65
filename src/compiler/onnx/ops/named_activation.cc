#include "compiler/onnx/ops/named_activation.h"

#include <algorithm>
#include <cctype>
#include <limits>

namespace oarlock::onnx {

struct Activation::Definition {
  std::string_view name;
  int parameters;
  double alpha;
  double beta;
  Val (*build)(Builder& b, Val x, double alpha, double beta);
};

namespace {

template <ScalarOp kOp>
Val plain(Builder& b, Val x, double /*alpha*/, double /*beta*/) {
  return b.map(kOp, {x});
}
Val relu(Builder& b, Val x, double /*alpha*/, double /*beta*/) { return b.max(x, 0); }
Val softsign(Builder& b, Val x, double /*alpha*/, double /*beta*/) {
  return b.div(x, b.add(b.map(ScalarOp::kAbs, {x}), 1));
}
Val leaky_relu(Builder& b, Val x, double alpha, double /*beta*/) {
  return b.where(b.less(x, 0), b.mul(x, alpha), x);
}
Val thresholded_relu(Builder& b, Val x, double alpha, double /*beta*/) {
  return b.where(b.less(alpha, x), x, 0);
}
Val elu(Builder& b, Val x, double alpha, double /*beta*/) {
  return b.where(b.less(x, 0), b.mul(b.map(ScalarOp::kExpm1, {x}), alpha), x);
}
Val affine(Builder& b, Val x, double alpha, double beta) { return b.add(b.mul(x, alpha), beta); }
Val clip(Builder& b, Val x, double alpha, double beta) { return b.min(b.max(x, alpha), beta); }
Val hard_sigmoid(Builder& b, Val x, double alpha, double beta) {
  return clip(b, affine(b, x, alpha, beta), 0, 1);
}
Val scaled_tanh(Builder& b, Val x, double alpha, double beta) {
  return b.mul(b.map(ScalarOp::kTanh, {b.mul(x, beta)}), alpha);
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr Activation::Definition kDefinitions[] = {
    {"sigmoid", 0, 0, 0, plain<ScalarOp::kSigmoid>},
    {"tanh", 0, 0, 0, plain<ScalarOp::kTanh>},
    {"softplus", 0, 0, 0, plain<ScalarOp::kSoftplus>},
    {"relu", 0, 0, 0, relu},
    {"softsign", 0, 0, 0, softsign},
    {"leakyrelu", 1, 0.01, 0, leaky_relu},
    {"thresholdedrelu", 1, 1, 0, thresholded_relu},
    {"elu", 1, 1, 0, elu},
    {"affine", 2, 1, 0, affine},
    {"clip", 2, -kInfinity, kInfinity, clip},
    {"hardsigmoid", 2, 0.2, 0.5, hard_sigmoid},
    {"scaledtanh", 2, 1, 1, scaled_tanh},
};

const Activation::Definition* find_definition(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const auto& definition : kDefinitions) {
    if (std::ranges::equal(name, definition.name, {}, lower)) return &definition;
  }
  fail(ErrorKind::kModel, "the activation '{}' is not supported", name);
}

void take(std::span<const double>& values, double& parameter) {
  if (values.empty()) return;
  parameter = values[0];
  values = values.subspan(1);
}

}  // namespace

Activation::Activation(std::string_view name)
    : definition_(find_definition(name)), alpha_(definition_->alpha), beta_(definition_->beta) {}

void Activation::take_alpha(std::span<const double>& values) {
  if (definition_->parameters >= 1) take(values, alpha_);
}

void Activation::take_beta(std::span<const double>& values) {
  if (definition_->parameters >= 2) take(values, beta_);
}

bool Activation::is(std::string_view name) const { return definition_->name == name; }

Val Activation::apply(Builder& b, Val x) const { return definition_->build(b, x, alpha_, beta_); }

}  // namespace oarlock::onnx
