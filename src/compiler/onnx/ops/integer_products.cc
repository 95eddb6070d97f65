// Quantised matrix products and convolutions. Their sums are exact.
#include <algorithm>

#include "compiler/ir/byte_products.h"
#include "compiler/ir/integer_conv.h"
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/quantization.h"
#include "compiler/onnx/ops/sliding_window.h"
#include "program/primitives/integer.h"
#include "program/primitives/math.h"
#include "program/primitives/quantized.h"
#include "program/primitives/window.h"

namespace oarlock::onnx {
namespace {

// 8-bit values, and an int32 zero point that broadcasts to them.
struct Quantized {
  Val values;
  Val zero_point;
};

void check_bytes(Val values) {
  if (prim::is_byte(values->dtype())) return;
  fail(ErrorKind::kModel, "expected int8 or uint8, not {}", name_of(values->dtype()));
}

// The same differences from the zero point, which may be null, stored as `dtype`.
Quantized stored_as(Builder& b, DType dtype, Val values, Val zero_point) {
  check_bytes(values);
  zero_point = zero_point ? b.cast(zero_point, DType::kInt32) : b.scalar(DType::kInt32, 0);
  if (values->dtype() == dtype) return {values, zero_point};
  const int shift = dtype == DType::kUInt8 ? 128 : -128;
  return {b.cast(b.add(b.cast(values, DType::kInt32), shift), dtype), b.add(zero_point, shift)};
}

bool is_known_zero(Builder& b, Val x) {
  const auto is_zero = [](int64_t value) { return value == 0; };
  return x->is_static && std::ranges::all_of(b.module().evaluate(x).to_ints(), is_zero);
}

// Adds zeros to the last two axes.
Val pad_matrix(Builder& b, Val x, const Dim& rows, const Dim& columns) {
  Dims after(x->rank() - 2, 0);
  after.insert(after.end(), {rows, columns});
  return b.pad(x, Dims(x->rank(), 0), after);
}

Dim groups_of(const Dim& depth) { return ceil_div(depth, prim::kByteGroup); }

// (a - za)(w - zw) = a w - za sum(w) - zw (sum(a) - K za), where the sums are products with ones.
Val exact_product(Builder& b, const Quantized& a, const Quantized& w) {
  const Dim depth = w.values->dim(-2);
  const Dim columns = w.values->dim(-1);
  if (is_equal(a.values->dim(-1), depth) == 0) {
    fail(ErrorKind::kModel, "cannot multiply {} by {}", to_string(a.values->type),
         to_string(w.values->type));
  }
  const auto multiply = [&](Val left, Val packed, const Dim& width) {
    Val padded = pad_matrix(b, left, 0, groups_of(depth) * prim::kByteGroup - depth);
    return b.apply(prim::kByteMatMul, {padded, packed}, {}, {width});
  };
  Val packed = ir::pack_bytes(b, w.values);
  Val y = multiply(a.values, packed, columns);
  Val column_sums = multiply(b.full({1, depth}, DType::kUInt8, 1), packed, columns);
  y = b.sub(y, b.mul(a.zero_point, column_sums));
  if (is_known_zero(b, w.zero_point)) return y;
  Val row_sums = multiply(a.values, ir::pack_bytes(b, b.full({depth, 1}, DType::kInt8, 1)), 1);
  row_sums = b.sub(row_sums, b.mul(a.zero_point, b.from_dim(depth, DType::kInt32)));
  return b.sub(y, b.mul(w.zero_point, row_sums));
}

// A scale or zero point, shaped to broadcast over a matrix. A vector goes along `axis`, which is -2
// or -1.
Val parameter(NodeContext& c, int index, int axis) {
  Val value = c.input(index);
  if (value->type.count() == 1) return c.b.reshape(value, {});
  if (value->rank() == 1) return axis == -2 ? c.b.unsqueeze(value, {1}) : value;
  if (is_equal(value->dim(axis == -2 ? -1 : -2), 1) == 0) {
    fail(ErrorKind::kModel, "input '{}' is {}, but may vary only by {}", c.node.inputs[index],
         to_string(value->type), axis == -2 ? "row" : "column");
  }
  return value;
}

Val optional_parameter(NodeContext& c, int index, int axis) {
  return c.has_input(index) ? parameter(c, index, axis) : nullptr;
}

// The two operands of a product, with a vector made a matrix as numpy.matmul does.
class MatrixOperands {
 public:
  MatrixOperands(NodeContext& c, int right_index)
      : left(input_of_rank_at_least(c, 0, 1)), right(input_of_rank_at_least(c, right_index, 1)) {
    if (left->rank() == 1) {
      left = c.b.unsqueeze(left, {0});
      added_axes_.push_back(-2);
    }
    if (right->rank() == 1) {
      right = c.b.unsqueeze(right, {1});
      added_axes_.push_back(-1);
    }
  }

  Val multiply(Builder& b, Val left_zero, Val right_zero) const {
    if (left_zero) check_broadcasts_to(left_zero, left, "the zero point");
    if (right_zero) check_broadcasts_to(right_zero, right, "the zero point");
    if (is_float(left->dtype()) || is_float(right->dtype())) {
      return b.matmul(centered(b, left, left_zero), centered(b, right, right_zero));
    }
    if (is_one_primitive(b, left_zero, right_zero)) {
      return ir::integer_matmul(b, {left, left_zero}, {right, right_zero});
    }
    const Quantized a = stored_as(b, DType::kUInt8, left, left_zero);
    return exact_product(b, a, stored_as(b, DType::kInt8, right, right_zero));
  }

  Val without_added_axes(Builder& b, Val y) const { return b.squeeze(y, added_axes_); }

  Val left;
  Val right;

 private:
  bool is_one_primitive(const Builder& b, Val left_zero, Val right_zero) const {
    const auto batch_of = [](Val x) { return sizes_between(x, 0, x->rank() - 2); };
    const bool are_paired =
        batch_of(left) == batch_of(right) && (!right_zero || right_zero->rank() <= 1);
    return prim::is_byte(right->dtype()) && (right->rank() == 2 || are_paired) &&
           (!left_zero || left_zero->rank() == 0) && ir::builds_for_cpu(b);
  }

  Ints added_axes_;
};

// QLinearMatMul and QLinearConv have their scales, and the result's zero point, at the same inputs.
Val requantize(NodeContext& c, Val sums) {
  Builder& b = c.b;
  const DType dtype = c.input(7)->dtype();
  for (const int scale : {1, 4, 6}) check_scale(c, scale);
  Val factor = b.div(b.mul(parameter(c, 1, -2), parameter(c, 4, -1)), parameter(c, 6, -1));
  return to_quantized(b, scale_sums(b, sums, factor), parameter(c, 7, -1), dtype);
}

Vals lower_matmul_integer(NodeContext& c) {
  const MatrixOperands operands(c, 1);
  check_zero_point(c, 2, 0);
  check_zero_point(c, 3, 1);
  Val sums = operands.multiply(c.b, optional_parameter(c, 2, -2), optional_parameter(c, 3, -1));
  return {operands.without_added_axes(c.b, sums)};
}

Vals lower_qlinear_matmul(NodeContext& c) {
  const MatrixOperands operands(c, 3);
  check_zero_point(c, 2, 0);
  check_zero_point(c, 5, 3);
  Val sums = operands.multiply(c.b, optional_parameter(c, 2, -2), optional_parameter(c, 5, -1));
  return {operands.without_added_axes(c.b, requantize(c, sums))};
}

// From x [N, S..., C], what each window covers: [N, S'..., groups, taps * C / groups].
Val patches_of(Builder& b, const Quantized& x, const SlidingWindow& window, int64_t groups) {
  const int rank = x.values->rank();
  Dims before(rank, 0);
  Dims after(rank, 0);
  Dims sizes = x.values->shape();
  Ints steps(rank, 1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    before[axis + 1] = window.before[axis];
    after[axis + 1] = window.after[axis];
    sizes[axis + 1] = window.count(axis, sizes[axis + 1]);
    steps[axis + 1] = window.strides[axis];
  }
  Val padded = b.pad(x.values, before, after, b.cast(x.zero_point, DType::kUInt8));
  Dims grouped = sizes;
  grouped.back() = groups;
  grouped.push_back(floor_div(sizes.back(), groups));

  // Each tap is a node, and a weight that is fed costs the file nothing.
  constexpr int64_t kMostTaps = int64_t{1} << 16;
  const int64_t tap_count = product(to_dims(window.kernel)).constant();
  if (tap_count > kMostTaps) {
    fail(ErrorKind::kModel,
         "the window has {} taps, but the limit is {} on devices other than the CPU", tap_count,
         kMostTaps);
  }
  Vals taps(tap_count);
  for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
    Dims starts(rank, 0);
    for (int64_t axis = window.rank(), rest = tap; axis-- > 0; rest /= window.kernel[axis]) {
      starts[axis + 1] = rest % window.kernel[axis] * window.dilations[axis];
    }
    taps[tap] = b.slice(padded, starts, sizes, steps);
    if (groups > 1) taps[tap] = b.reshape(taps[tap], grouped);
  }
  return groups > 1 ? b.concat(taps, -1) : b.unsqueeze(b.concat(taps, -1), {-2});
}

// Whether the float convolution is quicker, as it is for few channels, and certainly exact: no sum
// can pass 2^24, and Winograd's algorithm does not apply.
bool suits_float(const SlidingWindow& window, int64_t groups, int64_t group_inputs, int64_t depth) {
  constexpr int64_t kDeepestExact = (int64_t{1} << 24) / (255 * 255);
  const bool is_strided = std::ranges::max(window.strides) > 1;
  return depth <= kDeepestExact && (groups > 1 || (is_strided && group_inputs < prim::kPanelWidth));
}

// The int32 sums of a convolution, channels-last. The arguments are the numbers of inputs.
Val exact_convolution(NodeContext& c, int weight, int image_zero, int weight_zero) {
  Builder& b = c.b;
  const Val image = input_of_rank_at_least(c, 0, 3);
  const Ints shape = c.fixed_shape(weight);
  const int64_t groups = c.integer("group", 1);
  if (std::ssize(shape) != image->rank() || groups < 1 || shape[0] % groups != 0 ||
      is_equal(image->dim(1), Dim(shape[1]) * groups) == 0 || c.input(weight)->type.count() == 0) {
    fail(ErrorKind::kModel, "the weight {} does not suit the input {} in {} groups",
         to_string(c.input(weight)->type), to_string(image->type), groups);
  }
  check_bytes(image);
  check_bytes(c.input(weight));
  check_zero_point(c, image_zero, 0);
  check_zero_point(c, weight_zero, weight);
  SlidingWindow window(c, {shape.begin() + 2, shape.end()});
  window.pad_for(image);
  Ints taps_first = axis_range(2, image->rank());
  taps_first.insert(taps_first.end(), {1, 0});
  Val x = b.move_axis(image, 1, -1);
  Val w = b.transpose(c.input(weight), taps_first);
  Val x_zero = c.has_input(image_zero) ? b.reshape(c.input(image_zero), {}) : nullptr;
  Val w_zero = optional_parameter(c, weight_zero, -1);
  if (w_zero) check_broadcasts_to(w_zero, w, "the zero point");
  const int64_t depth = w->type.count().constant() / shape[0];

  Attributes attributes = window.attributes();
  attributes.set("groups", groups);
  if (ir::builds_for_cpu(b))
    return ir::integer_conv(b, {x, x_zero}, {w, w_zero}, std::move(attributes), window.pads());
  if (suits_float(window, groups, shape[1], depth)) {
    attributes.set("channels", shape[0]);
    attributes.set("weights", "plain");
    const Vals operands{centered(b, x, x_zero), centered(b, w, w_zero)};
    return b.cast(b.apply(prim::kConv, operands, attributes, window.pads()), DType::kInt32);
  }
  Quantized left = stored_as(b, DType::kUInt8, x, x_zero);
  Val patches = patches_of(b, left, window, groups);
  Dims result = sizes_between(patches, 0, patches->rank() - 2);
  left.values = b.move_axis(b.reshape(patches, {product(result), groups, depth}), 1, 0);
  const auto by_group = [&](Val matrix, int64_t rows) {
    return b.move_axis(b.reshape(matrix, {rows, groups, shape[0] / groups}), 1, 0);
  };
  Quantized right = stored_as(b, DType::kInt8, w, w_zero);
  right.values = by_group(right.values, depth);
  if (right.zero_point->rank() > 0) right.zero_point = by_group(right.zero_point, 1);
  result.emplace_back(shape[0]);
  return b.reshape(b.move_axis(exact_product(b, left, right), 0, 1), result);
}

Vals lower_conv_integer(NodeContext& c) {
  return {c.b.move_axis(exact_convolution(c, 1, 2, 3), -1, 1)};
}

Vals lower_qlinear_conv(NodeContext& c) {
  Builder& b = c.b;
  Val sums = exact_convolution(c, 3, 2, 5);
  if (c.has_input(8)) sums = b.add(sums, b.reshape(c.input(8), {sums->dim(-1)}));
  return {b.move_axis(requantize(c, sums), -1, 1)};
}

constexpr std::string_view kConvAttributes = "auto_pad dilations group kernel_shape pads strides";

constexpr OperatorRow kRows[] = {
    {"ConvInteger", lower_conv_integer, kConvAttributes},
    {"MatMulInteger", lower_matmul_integer},
    {"QLinearConv", lower_qlinear_conv, kConvAttributes},
    {"QLinearMatMul", lower_qlinear_matmul},
};

}  // namespace

OperatorRows integer_product_operators() { return kRows; }

}  // namespace oarlock::onnx
