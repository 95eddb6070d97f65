// Operators that search, sort and accumulate.
#include "program/primitives/ordering.h"

#include "compiler/onnx/ops/selection.h"

namespace oarlock::onnx {
namespace {

template <bool kLargest>
Vals lower_arg_reduce(NodeContext& c) {
  const int64_t axis = c.integer("axis", 0);
  Val position = arg_reduce(c.b, c.input(0), axis, kLargest, c.flag("select_last_index"));
  return {c.flag("keepdims", true) ? position : c.b.squeeze(position, {axis})};
}

Vals lower_hardmax(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  const int axis = normalize_axis(c.integer("axis", c.opset() < 13 ? 1 : -1), x->rank());
  if (x->type.count() == 0) return {x};
  const std::span<const Dim> shape = x->shape();
  // Before opset 13, all the axes from this one on count as one.
  const size_t end = c.opset() < 13 ? shape.size() : axis + 1;
  const Dim length = product(shape.subspan(axis, end - axis));
  // Where the axis is empty there are no lines either, so none lacks a maximum.
  const Dim outer = product(shape.first(axis)) * min(length, 1);
  Val lines = b.reshape(x, {outer, length, product(shape.subspan(end))});
  Val is_largest = b.equal(arg_reduce(b, lines, 1, true), b.iota(length, 1, 3));
  return {b.reshape(b.cast(is_largest, x->dtype()), x->shape())};
}

// The result is sorted even if `sorted` is 0, which allows any order.
Vals lower_top_k(NodeContext& c) {
  Val x = c.input(0);
  return c.b.add_node(prim::kTopK, {x},
                      {{"axis", int64_t{normalize_axis(c.integer("axis", -1), x->rank())}},
                       {"largest", int64_t{c.flag("largest", true)}}},
                      {c.opset() < 10 ? c.integer("k") : c.dim(1)});
}

Vals accumulate(NodeContext& c, const std::string& kind) {
  const int64_t axis = c.constant_integer(1);
  return {cumulative(c.b, kind, c.input(0), axis, c.flag("exclusive"), c.flag("reverse"))};
}

Vals lower_cum_sum(NodeContext& c) { return accumulate(c, "sum"); }
Vals lower_cum_prod(NodeContext& c) { return accumulate(c, "prod"); }

Vals lower_log_cum_sum_exp(NodeContext& c) {
  return {cumulative(c.b, "logsumexp", c.input(0), c.integer("axis", 0))};
}

Vals lower_non_zero(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  if (x->dtype() == DType::kString) x = b.map(ScalarOp::kNot, {b.equal(x, zero_of(b, x->dtype()))});
  return {find_true(b, b.cast(x, DType::kBool))};
}

Vals lower_unique(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.has("axis") ? c.input(0) : flatten(b, c.input(0));
  const int64_t axis = c.integer("axis", 0);
  Val slices = b.move_axis(x, axis, 0);
  Val rows = b.reshape(slices, {slices->dim(0), product(std::span(slices->shape()).subspan(1))});
  const UniqueRows unique = unique_rows(b, rows, c.flag("sorted", true));
  return {b.gather(x, unique.first, axis), unique.first, unique.inverse, unique.counts};
}

Vals lower_non_max_suppression(NodeContext& c) {
  Builder& b = c.b;
  const auto is_given = [&](int index) {
    return c.has_input(index) && c.input(index)->type.count() != 0;
  };
  Val boxes = c.input(0);
  if (c.flag("center_point_box")) {
    boxes = b.reshape(boxes, {boxes->dim(0), boxes->dim(1), 4});
    Val center = b.slice(boxes, 2, 0, 2);
    Val reach = b.mul(b.slice(boxes, 2, 2, 2), 0.5);
    boxes = b.concat({b.sub(center, reach), b.add(center, reach)}, 2);
  }
  Vals inputs{boxes, c.input(1)};
  inputs.push_back(is_given(3) ? b.reshape(c.input(3), {}) : b.scalar(DType::kFloat32, 0));
  if (is_given(4)) inputs.push_back(b.reshape(c.input(4), {}));
  const Dim limit = is_given(2) ? min(max(c.dim(2), 0), boxes->dim(1)) : 0;
  const Vals outputs = b.add_node(prim::kSuppressBoxes, inputs, {}, {limit});
  return {b.slice(outputs[0], 0, 0, b.read_sizes(outputs[1])[0])};
}

Vals lower_det(NodeContext& c) { return {c.b.apply(prim::kDeterminant, {c.input(0)})}; }

constexpr OperatorRow kRows[] = {
    {"ArgMax", lower_arg_reduce<true>, "axis keepdims select_last_index"},
    {"ArgMin", lower_arg_reduce<false>, "axis keepdims select_last_index"},
    {"CumProd", lower_cum_prod, "exclusive reverse"},
    {"CumSum", lower_cum_sum, "exclusive reverse"},
    {"Det", lower_det},
    {"Hardmax", lower_hardmax, "axis"},
    {"LogCumSumExp", lower_log_cum_sum_exp, "axis"},
    {"NonMaxSuppression", lower_non_max_suppression, "center_point_box"},
    {"NonZero", lower_non_zero},
    {"TopK", lower_top_k, "axis k largest sorted"},
    {"Unique", lower_unique, "axis sorted"},
};

}  // namespace

OperatorRows ordering_operators() { return kRows; }

}  // namespace oarlock::onnx
