// Random operators, all computed from uniform numbers.
#include "program/primitives/random.h"

#include <bit>
#include <numbers>

#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"

namespace oarlock::onnx {
namespace {

// In [0, 1), in the type in which `dtype` computes.
Val draw_uniform(NodeContext& c, DType dtype, Dims shape) {
  Attributes attributes{{"dtype", as_attribute(compute_type(dtype))}};
  if (c.has("seed")) attributes.set("seed", std::bit_cast<int64_t>(c.number("seed")));
  return c.b.apply(prim::kRandom, {}, attributes, std::move(shape));
}

Val uniform(NodeContext& c, DType dtype, Dims shape) {
  const double low = c.number("low", 0);
  Val unit = draw_uniform(c, dtype, std::move(shape));
  return c.b.add(c.b.mul(unit, c.number("high", 1) - low), low);
}

// By the Box-Muller transform, which vectorises.
Val normal(NodeContext& c, DType dtype, Dims shape) {
  Builder& b = c.b;
  shape.insert(shape.begin(), 2);
  Val pairs = draw_uniform(c, dtype, std::move(shape));
  const auto half = [&](int which) { return pick(b, pairs, 0, which); };
  Val radius = b.map(ScalarOp::kSqrt, {b.mul(b.map(ScalarOp::kLog, {b.sub(1, half(0))}), -2)});
  Val cosine = b.map(ScalarOp::kCos, {b.mul(half(1), std::numbers::pi)});
  return b.add(b.mul(b.mul(radius, cosine), c.number("scale", 1)), c.number("mean", 0));
}

using Distribution = Val (*)(NodeContext&, DType, Dims);

template <Distribution draw>
Vals lower_random(NodeContext& c) {
  if (!c.has("shape")) fail(ErrorKind::kModel, "attribute 'shape' is missing");
  const DType dtype = c.dtype("dtype", DType::kFloat32);
  return {c.b.cast(draw(c, dtype, to_dims(c.ints("shape"))), dtype)};
}

template <Distribution draw>
Vals lower_random_like(NodeContext& c) {
  const DType dtype = c.dtype("dtype", c.input(0)->dtype());
  return {c.b.cast(draw(c, dtype, c.input(0)->shape()), dtype)};
}

Vals lower_bernoulli(NodeContext& c) {
  Builder& b = c.b;
  Val chance = c.input(0);
  Val unit = draw_uniform(c, chance->dtype(), chance->shape());
  return {b.cast(b.less(unit, b.cast(chance, unit->dtype())), c.dtype("dtype", chance->dtype()))};
}

// A sample is the first class at which the running total of the chances passes a uniform number.
Vals lower_multinomial(NodeContext& c) {
  Builder& b = c.b;
  Val logits = input_of_rank(c, 0, 2);
  Val chances = b.softmax(widen(b, logits), 1);
  Val totals = b.unsqueeze(cumulative(b, "sum", b.cast(chances, DType::kFloat64), 1), {1});
  Val unit = draw_uniform(c, DType::kFloat64, {logits->dim(0), c.integer("sample_size", 1), 1});
  Val passed = b.less(b.mul(unit, b.slice(totals, 2, logits->dim(1) - 1, 1)), totals);
  return {b.cast(b.squeeze(arg_reduce(b, passed, 2, true), {2}), c.dtype("dtype", DType::kInt32))};
}

constexpr OperatorRow kRows[] = {
    {"Bernoulli", lower_bernoulli, "dtype seed"},
    {"Multinomial", lower_multinomial, "dtype sample_size seed"},
    {"RandomNormal", lower_random<normal>, "dtype mean scale seed shape"},
    {"RandomNormalLike", lower_random_like<normal>, "dtype mean scale seed"},
    {"RandomUniform", lower_random<uniform>, "dtype high low seed shape"},
    {"RandomUniformLike", lower_random_like<uniform>, "dtype high low seed"},
};

}  // namespace

OperatorRows random_operators() { return kRows; }

}  // namespace oarlock::onnx
