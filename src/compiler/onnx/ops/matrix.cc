// Matrix products.
#include <cmath>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

Vals lower_matmul(NodeContext& c) { return {c.b.matmul(c.input(0), c.input(1))}; }

Vals lower_gemm(NodeContext& c) {
  Builder& b = c.b;
  Val left = widen(b, c.input(0));
  Val right = widen(b, input_of_rank(c, 1, 2));
  if (c.flag("transA") && left->rank() > 1) left = b.move_axis(left, -1, -2);
  if (c.flag("transB")) right = b.move_axis(right, -1, -2);
  const double alpha = c.number("alpha", 1);
  const double beta = c.has_input(2) ? c.number("beta", 1) : 0;
  // Integers stay exact unless a factor has a fraction.
  const bool is_whole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto scaled = [&](Val x, double factor) {
    x = is_whole ? widen(b, x) : widen_to_float(b, x);
    return factor == 1 ? x : b.mul(x, factor);
  };
  Val y = scaled(b.matmul(left, right), alpha);
  if (beta != 0) {
    check_broadcasts_to(c.input(2), y, "the addend");
    y = b.reshape(b.add(y, scaled(c.input(2), beta)), y->shape());
  }
  return {b.cast(y, c.input(0)->dtype())};
}

// One product for each group, over the rows that chose it, so that no weight is ever copied.
Vals lower_grouped_matmul(NodeContext& c) {
  Val x = widen(c.b, input_of_rank(c, 0, 2));
  Val weights = widen(c.b, input_of_rank(c, 1, 3));
  if (c.flag("transB")) weights = c.b.move_axis(weights, -1, -2);
  const Dim selections = input_of_rank(c, 2, 2)->dim(1);
  const Dims shape{x->dim(0), selections, weights->dim(2)};
  const Dim count = x->dim(0) * selections;
  Val groups = c.b.reshape(
      c.b.cast(with_shape(c.b, c.input(2), {x->dim(0), selections}, "the group indices"),
               DType::kInt64),
      {count});
  groups = checked_below(c.b, groups, weights->dim(0), "group index");

  const auto multiply_group = [&](Builder& b, Val group, const Vals& results) {
    Val slots = flatten(b, find_true(b, b.equal(groups, group)));
    Val rows = b.gather(x, b.div(slots, b.from_dim(selections)), 0);
    Val products = b.matmul(rows, pick(b, weights, 0, b.read_sizes(group)[0]));
    Val places = b.broadcast(b.unsqueeze(slots, {1}), products->shape());
    return ir::LoopStep{.carried = {scatter_elements(b, results[0], places, products, 0)}};
  };
  Val zeros = c.b.full({count, shape[2]}, x->dtype(), 0);
  Val y = c.b.loop(c.b.from_dim(weights->dim(0)), nullptr, {zeros}, multiply_group)[0];
  if (c.has_input(3)) {
    Val bias = wide_input(c, 3, {weights->dim(0), shape[2]});
    y = c.b.add(y, c.b.gather(bias, groups, 0));
  }
  return {c.b.cast(c.b.reshape(y, shape), c.input(0)->dtype())};
}

constexpr OperatorRow kRows[] = {
    {"Gemm", lower_gemm, "alpha beta broadcast transA transB"},
    {"GroupedMatMul", lower_grouped_matmul, "transB"},
    {"MatMul", lower_matmul},
};

}  // namespace

OperatorRows matrix_operators() { return kRows; }

}  // namespace oarlock::onnx
