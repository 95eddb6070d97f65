// Norms and activations, recognised by what they compute rather than by how it is spelled.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/math.h"

namespace oarlock::passes {
namespace {

// The mean over one axis.
const Node* as_mean(Val value) {
  const Node* node = value ? value->produced_by(prim::kReduce) : nullptr;
  const bool matches = node && node->attributes().text("kind") == "mean" &&
                       node->attributes().ints("axes").size() == 1;
  return matches ? node : nullptr;
}

bool is_square_of(ir::Module& module, Val value, Val x) {
  const auto call = as_scalar_call(value);
  if (!call || (*call)[0].value != x) return false;
  return call->op == ScalarOp::kMul ? (*call)[1].value == x
                                    : call->op == ScalarOp::kPow && (*call)[1].is(module, 2);
}

// v, if the value is v ^ exponent for an exponent of 0.5 or -0.5.
Val base_of_root(ir::Module& module, Val value, double exponent) {
  const auto call = as_scalar_call(value);
  if (!call) return nullptr;
  if (call->op == ScalarOp::kSqrt && exponent > 0) return (*call)[0].value;
  if (call->op == ScalarOp::kPow && (*call)[1].is(module, exponent)) return (*call)[0].value;
  if (call->op == ScalarOp::kDiv && exponent < 0 && (*call)[0].is(module, 1))
    return base_of_root(module, (*call)[1].value, 0.5);
  return nullptr;
}

// x / sqrt(spread), where spread is mean(x * x) + epsilon and x may be y - mean(y).
Val build_norm(ir::Builder& b, Val x, Val spread) {
  const auto sum = as_scalar_call(spread, ScalarOp::kAdd);
  if (!sum || !x) return nullptr;
  const int side = as_mean((*sum)[0].value) ? 0 : 1;
  const Node* variance = as_mean((*sum)[side].value);
  if (!variance || !is_square_of(b.module(), variance->inputs[0], x) ||
      variance->inputs[0]->rank() != x->rank())
    return nullptr;
  const std::optional<double> epsilon = (*sum)[1 - side].number(b.module());
  if (!epsilon || !(*epsilon >= 0)) return nullptr;
  const Ints& axes = variance->attributes().ints("axes");
  if (const auto difference = as_scalar_call(x, ScalarOp::kSub)) {
    const Node* mean = as_mean((*difference)[1].value);
    if (mean && mean->inputs[0] == (*difference)[0].value &&
        mean->attributes().ints("axes") == axes) {
      return b.norm(mean->inputs[0], axes[0], *epsilon, true);
    }
  }
  return b.norm(x, axes[0], *epsilon, false);
}

Val recognize_norm(ir::Builder& b, Val result) {
  if (const auto quotient = as_scalar_call(result, ScalarOp::kDiv)) {
    return build_norm(b, (*quotient)[0].value, base_of_root(b.module(), (*quotient)[1].value, 0.5));
  }
  return match_either_way(result, ScalarOp::kMul, [&](Val x, Val factor) {
    return build_norm(b, x, base_of_root(b.module(), factor, -0.5));
  });
}

// A norm takes in the scale that follows it, and then the bias.
Val extend_norm(Rewriter& rewriter, Val result) {
  const auto extend = [&](Val normalized, Val vector, size_t inputs) -> Val {
    const Node* norm = rewriter.sole(normalized, prim::kNorm);
    if (!norm || norm->inputs.size() != inputs) return nullptr;
    const auto axis = static_cast<int>(norm->attributes().integer("axis"));
    if (!is_vector_along(vector, normalized, axis)) return nullptr;
    Vals operands = norm->inputs;
    operands.push_back(rewriter.b.reshape(vector, {normalized->dim(axis)}));
    rewriter.b.origins = norm->origins;
    return rewriter.b.apply(prim::kNorm, std::move(operands), norm->attributes());
  };
  Val scaled = match_either_way(result, ScalarOp::kMul,
                                [&](Val x, Val scale) { return extend(x, scale, 1); });
  return scaled ? scaled : match_either_way(result, ScalarOp::kAdd, [&](Val x, Val bias) {
    return extend(x, bias, 2);
  });
}

// A polynomial of degree 3 in x and 1 in t. Entry i + 4 * j belongs to x^i t^j.
using Polynomial = std::array<double, 8>;

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % 4 + j % 4 > 3 || i / 4 + j / 4 > 1) return {};
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

std::optional<Polynomial> as_polynomial(ir::Module& module, const Term& term, Val x, Val t,
                                        int depth) {
  if (term.value == x) return Polynomial{0, 1};
  if (t && term.value == t) return Polynomial{0, 0, 0, 0, 1};
  if (const auto number = term.number(module)) return Polynomial{*number};
  const auto call = as_scalar_call(term.value);
  if (!call || depth == 0 || arity_of(call->op) != 2) return {};
  auto a = as_polynomial(module, (*call)[0], x, t, depth - 1);
  const auto b = a ? as_polynomial(module, (*call)[1], x, t, depth - 1) : std::nullopt;
  if (!b) return {};
  if (call->op == ScalarOp::kMul) return multiply(*a, *b);
  if (call->op == ScalarOp::kDiv && *b == Polynomial{(*b)[0]}) return multiply(*a, {1 / (*b)[0]});
  if (call->op == ScalarOp::kPow && *b == Polynomial{2}) return multiply(*a, *a);
  if (call->op == ScalarOp::kPow && *b == Polynomial{3} && *a == Polynomial{0, 1})
    return Polynomial{0, 0, 0, 1};
  if (call->op != ScalarOp::kAdd) return {};
  std::ranges::transform(*a, *b, a->begin(), std::plus());
  return a;
}

// As close as constants can be after a few roundings to the type.
bool is_close(const std::optional<Polynomial>& actual, const Polynomial& expected, DType type) {
  const double tolerance = type == DType::kFloat32 ? 1e-6 : 1e-15;
  const auto close = [&](double a, double e) { return std::abs(a - e) <= tolerance * std::abs(e); };
  return actual && std::ranges::equal(*actual, expected, close);
}

// The first result of `accept` that is not null, over the values that `root` is computed from.
Val search_operands(Val root, int depth, FunctionRef<Val(Val)> accept) {
  const auto call = depth > 0 ? as_scalar_call(root) : std::nullopt;
  if (!call) return nullptr;
  for (const Term& term : call->terms) {
    if (!term.value || term.value->constant) continue;
    if (Val result = accept(term.value)) return result;
    if (Val result = search_operands(term.value, depth - 1, accept)) return result;
  }
  return nullptr;
}

// 0.5 x + 0.5 x t, where t is erf or tanh of the right polynomial in x.
Val recognize_gelu(ir::Builder& b, Val result) {
  constexpr int kOuterDepth = 3;
  constexpr int kInnerDepth = 6;
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return search_operands(result, kOuterDepth, [&](Val t) -> Val {
    const auto call = as_scalar_call(t);
    if (!call || (call->op != ScalarOp::kErf && call->op != ScalarOp::kTanh)) return nullptr;
    const bool is_exact = call->op == ScalarOp::kErf;
    const Polynomial inner = is_exact ? Polynomial{0, std::numbers::sqrt2 / 2}
                                      : Polynomial{0, kSlope, 0, kSlope * 0.044715};
    return search_operands(t, kInnerDepth, [&](Val x) -> Val {
      const auto has_form = [&](const Term& term, int depth, const Polynomial& expected) {
        return is_close(as_polynomial(b.module(), term, x, t, depth), expected, x->dtype());
      };
      if (!has_form({result}, kOuterDepth, {0, 0.5, 0, 0, 0, 0.5}) ||
          !has_form((*call)[0], kInnerDepth, inner))
        return nullptr;
      return b.map(is_exact ? ScalarOp::kGelu : ScalarOp::kGeluTanh, {x});
    });
  });
}

Val recognize_silu(ir::Builder& b, Val result) {
  return match_either_way(result, ScalarOp::kMul, [&](Val x, Val gate) -> Val {
    const auto sigmoid = as_scalar_call(gate, ScalarOp::kSigmoid);
    return sigmoid && (*sigmoid)[0].value == x ? b.map(ScalarOp::kSilu, {x}) : nullptr;
  });
}

}  // namespace

void recognize_functions(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    Val result = node.output();
    if (!node.is(prim::kMap) || !is_float(result->dtype()) || result->is_static) return nullptr;
    Val found = recognize_norm(rewriter.b, result);
    if (!found) found = extend_norm(rewriter, result);
    if (!found) found = recognize_silu(rewriter.b, result);
    if (!found) found = recognize_gelu(rewriter.b, result);
    // A constant of higher rank widens the result, which the function would not.
    return found && found->type == result->type ? found : nullptr;
  });
}

}  // namespace oarlock::passes
