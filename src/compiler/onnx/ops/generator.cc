// Operators that make a tensor from attributes or sizes, or pass one on.
#include <algorithm>
#include <limits>

#include "compiler/onnx/ops/axes.h"
#include "core/strings.h"

namespace oarlock::onnx {
namespace {

Tensor constant_value(const NodeContext& c) {
  if (c.has("sparse_value")) return c.tensor("sparse_value");
  if (c.has("value_int")) return Tensor::from_ints(DType::kInt64, {}, Ints{c.integer("value_int")});
  if (c.has("value_float")) {
    return Tensor::from_doubles(DType::kFloat32, {}, Doubles{c.number("value_float")});
  }
  if (c.has("value_string")) return make_string_tensor({}, {c.text("value_string")});
  if (c.has("value_ints")) {
    const Ints values = c.ints("value_ints");
    return Tensor::from_ints(DType::kInt64, {std::ssize(values)}, values);
  }
  if (c.has("value_floats")) {
    const Doubles values = c.numbers("value_floats");
    return Tensor::from_doubles(DType::kFloat32, {std::ssize(values)}, values);
  }
  if (c.has("value_strings")) {
    const Strings values = c.strings("value_strings");
    return make_string_tensor({std::ssize(values)}, values);
  }
  return c.tensor("value");
}

Vals lower_constant(NodeContext& c) { return {c.b.constant(constant_value(c))}; }

Vals lower_constant_of_shape(NodeContext& c) {
  if (!c.has("value")) return {c.b.full(c.dims(0), DType::kFloat32, 0)};
  return {c.b.broadcast(c.b.reshape(c.b.constant(c.tensor("value")), {}), c.dims(0))};
}

Val integer_range(NodeContext& c) {
  const Dim start = c.dim(0);
  const Dim limit = c.dim(1);
  const Dim delta = c.dim(2);
  if (delta == 0) fail(ErrorKind::kModel, "the step of a range cannot be 0");
  // A step that turns out to be 0 gives a count that is refused.
  Val values = c.b.iota(select(delta, max(-floor_div(start - limit, delta), 0), -1));
  if (delta != 1) values = c.b.mul(values, c.b.from_dim(delta));
  return start == 0 ? values : c.b.add(values, c.b.from_dim(start));
}

Val float_range(NodeContext& c) {
  Builder& b = c.b;
  const auto bound = [&](int index, DType type) {
    return b.cast(b.reshape(c.input(index), {}), type);
  };
  constexpr DType kExact = DType::kFloat64;
  Val steps = b.div(b.sub(bound(1, kExact), bound(0, kExact)), bound(2, kExact));
  // With a step of 0, or a NaN, the range never ends. Its size is then refused.
  Val ends = b.map(ScalarOp::kAnd,
                   {b.equal(steps, steps), b.less(0, b.map(ScalarOp::kAbs, {bound(2, kExact)}))});
  steps = b.where(ends, b.map(ScalarOp::kCeil, {steps}), std::numeric_limits<double>::infinity());
  Val count = b.cast(b.max(steps, 0), DType::kInt64);
  const DType compute =
      c.dtype("stash_type", DType::kFloat32) == kExact ? kExact : compute_type(c.input(0)->dtype());
  Val positions = b.cast(b.iota(b.read_sizes(count)[0]), compute);
  return b.add(b.mul(positions, bound(2, compute)), bound(0, compute));
}

Vals lower_range(NodeContext& c) {
  const DType dtype = c.input(0)->dtype();
  return {c.b.cast(is_float(dtype) ? float_range(c) : integer_range(c), dtype)};
}

Vals lower_shape(NodeContext& c) {
  Val x = c.input(0);
  const int64_t rank = x->rank();
  const auto position = [rank](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = position(c.integer("start", 0));
  const int end = std::max(start, position(c.integer("end", rank)));
  return {c.b.from_dims(sizes_between(x, start, end))};
}

Vals lower_size(NodeContext& c) { return {c.b.from_dim(c.input(0)->type.count())}; }

Vals lower_identity(NodeContext& c) { return {c.any_input(0)}; }

Vals lower_dropout(NodeContext& c) {
  const bool trains = c.has_input(2) && c.constant_number(2) != 0;
  if (trains && (!c.has_input(1) || c.constant_number(1) != 0)) {
    fail(ErrorKind::kModel, "training mode is not supported; export the model for inference");
  }
  if (!c.wants_output(1)) return {c.any_input(0)};
  Val x = c.input(0);
  return {x, c.b.full(x->shape(), c.opset() < 10 ? x->dtype() : DType::kBool, 1)};
}

constexpr OperatorRow kRows[] = {
    {"Constant", lower_constant,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", lower_constant_of_shape, "value"},
    {"Dropout", lower_dropout, "is_test ratio seed"},
    {"Identity", lower_identity},
    {"Range", lower_range, "stash_type"},
    {"Shape", lower_shape, "end start"},
    {"Size", lower_size},
};

}  // namespace

OperatorRows generator_operators() { return kRows; }

}  // namespace oarlock::onnx
