// Reductions over axes, global pooling and softmax.
#include <limits>

#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/widening.h"

namespace oarlock::onnx {
namespace {

using enum ScalarOp;

// Keeps the reduced axes. The result may be of a wider type than `x`.
using Reduction = Val (*)(Builder&, Val x, const Ints& axes);

Val sum(Builder& b, Val x, const Ints& axes) { return b.reduce("sum", x, axes); }
Val mean(Builder& b, Val x, const Ints& axes) { return b.reduce("mean", x, axes); }
Val prod(Builder& b, Val x, const Ints& axes) { return b.reduce("prod", x, axes); }
Val least(Builder& b, Val x, const Ints& axes) { return b.reduce("min", x, axes); }
Val greatest(Builder& b, Val x, const Ints& axes) { return b.reduce("max", x, axes); }
Val l1(Builder& b, Val x, const Ints& axes) { return sum(b, b.map(kAbs, {x}), axes); }

Val sum_square(Builder& b, Val x, const Ints& axes) {
  x = widen(b, x);
  return sum(b, b.mul(x, x), axes);
}

Val l2(Builder& b, Val x, const Ints& axes) {
  return b.map(kSqrt, {sum_square(b, widen_to_float(b, x), axes)});
}

Val log_sum(Builder& b, Val x, const Ints& axes) {
  return b.map(kLog, {sum(b, widen_to_float(b, x), axes)});
}

Val log_sum_exp(Builder& b, Val x, const Ints& axes) {
  x = widen_to_float(b, x);
  Val peak = greatest(b, x, axes);
  Val is_finite = b.less(b.map(kAbs, {peak}), std::numeric_limits<double>::infinity());
  Val shift = b.where(is_finite, peak, 0);
  return b.add(log_sum(b, b.map(kExp, {b.sub(x, shift)}), axes), shift);
}

Ints reduced_axes(const NodeContext& c) {
  const bool none_given = c.has_input(1) && c.input(1)->type.count() == 0;
  Ints axes = none_given ? Ints{} : c.ints_or_input("axes", 1).value_or(Ints{});
  if (!axes.empty() || c.flag("noop_with_empty_axes")) return axes;
  return axis_range(0, c.input(0)->rank());
}

template <Reduction kReduction>
Vals lower_reduce(NodeContext& c) {
  Val x = c.input(0);
  const Ints axes = reduced_axes(c);
  Val y = c.b.cast(kReduction(c.b, x, axes), x->dtype());
  return {c.flag("keepdims", true) ? y : c.b.squeeze(y, axes)};
}

template <Reduction kReduction>
Vals lower_global_pool(NodeContext& c) {
  Val x = input_of_rank_at_least(c, 0, 2);
  return {c.b.cast(kReduction(c.b, x, axis_range(2, x->rank())), x->dtype())};
}

Vals lower_global_lp_pool(NodeContext& c) {
  const double p = lp_exponent(c);
  if (p == 2) return lower_global_pool<l2>(c);
  Val x = input_of_rank_at_least(c, 0, 2);
  Val powers = c.b.map(kPow, {c.b.map(kAbs, {widen(c.b, x)}), p});
  return {c.b.cast(c.b.map(kPow, {sum(c.b, powers, axis_range(2, x->rank())), 1 / p}), x->dtype())};
}

template <bool kLogarithm>
Vals lower_softmax(NodeContext& c) {
  Val x = c.input(0);
  if (c.opset() >= 13) return {c.b.softmax(x, c.integer("axis", -1), kLogarithm)};
  // Earlier opsets normalise over all the axes from `axis` on.
  Val rows = merge_axes_from(c.b, x, normalize_axis(c.integer("axis", 1), x->rank()));
  return {c.b.reshape(c.b.softmax(rows, -1, kLogarithm), x->shape())};
}

constexpr std::string_view kReduceAttributes = "axes keepdims noop_with_empty_axes";

constexpr OperatorRow kRows[] = {
    {"GlobalAveragePool", lower_global_pool<mean>},
    {"GlobalLpPool", lower_global_lp_pool, "p"},
    {"GlobalMaxPool", lower_global_pool<greatest>},
    {"LogSoftmax", lower_softmax<true>, "axis"},
    {"ReduceL1", lower_reduce<l1>, kReduceAttributes},
    {"ReduceL2", lower_reduce<l2>, kReduceAttributes},
    {"ReduceLogSum", lower_reduce<log_sum>, kReduceAttributes},
    {"ReduceLogSumExp", lower_reduce<log_sum_exp>, kReduceAttributes},
    {"ReduceMax", lower_reduce<greatest>, kReduceAttributes},
    {"ReduceMean", lower_reduce<mean>, kReduceAttributes},
    {"ReduceMin", lower_reduce<least>, kReduceAttributes},
    {"ReduceProd", lower_reduce<prod>, kReduceAttributes},
    {"ReduceSum", lower_reduce<sum>, kReduceAttributes},
    {"ReduceSumSquare", lower_reduce<sum_square>, kReduceAttributes},
    {"Softmax", lower_softmax<false>, "axis"},
};

}  // namespace

OperatorRows reduction_operators() { return kRows; }

}  // namespace oarlock::onnx
