// Conversions between floats and quantised or packed data.
#include "compiler/onnx/ops/quantization.h"

#include "compiler/ir/byte_products.h"
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/selection.h"
#include "program/primitives/integer.h"
#include "program/primitives/quantized.h"

namespace oarlock::onnx {
namespace {

// Arranges the input of QuantizeLinear or DequantizeLinear, and its scale and zero point, so that
// they broadcast. With blocks, the quantised axis is split in two.
class Granularity {
 public:
  explicit Granularity(NodeContext& c)
      : c_(c), shape_(c.input(0)->shape()), block_size_(c.integer("block_size", 0)) {
    if (block_size_ < 0) fail(ErrorKind::kModel, "block_size is negative");
    const Val scale = c.input(1);
    const int rank = c.input(0)->rank();
    const bool lacks_axis = rank <= 1 && c.integer("axis", 1) >= rank;
    if (scale->type.count() == 1 || lacks_axis) {
      check_single(1);
      check_single(2);
      return;
    }
    if (block_size_ == 0 && scale->rank() != 1) {
      fail(ErrorKind::kModel, "without block_size the scale is a scalar or a vector, not {}",
           to_string(scale->type));
    }
    axis_ = normalize_axis(c.integer("axis", 1), rank);
  }

  Val data() const {
    if (!is_blocked()) return c_.input(0);
    Dims after(shape_.size(), 0);
    after[*axis_] = blocks() * block() - shape_[*axis_];
    Val padded = c_.b.pad(c_.input(0), Dims(shape_.size(), 0), after);
    return c_.b.reshape(padded, with_axis({blocks(), block()}));
  }

  // Null if the input is absent.
  Val parameter(int index) const {
    Builder& b = c_.b;
    Val value = c_.optional_input(index);
    if (!value) return nullptr;
    if (!axis_ || value->type.count() == 1) return b.reshape(value, {});
    if (is_blocked()) return b.unsqueeze(b.broadcast(value, with_axis({blocks()})), {*axis_ + 1});
    if (value->rank() != 1 ||
        (is_equal(value->dim(0), shape_[*axis_]) == 0 && value->dim(0).is_constant())) {
      fail(ErrorKind::kModel, "input '{}' is {}, which does not broadcast along axis {} of {}",
           c_.node.inputs[index], to_string(value->type), *axis_, to_string(shape_));
    }
    Dims shape(shape_.size() - *axis_, 1);
    shape[0] = shape_[*axis_];
    // A fixed size is kept where that of the axis is not, so a constant scale stays constant.
    if (value->dim(0).is_constant() && !shape[0].is_constant()) {
      shape[0] = value->dim(0);
    }
    return b.reshape(b.broadcast(value, {shape[0]}), shape);
  }

  // Gives a result the shape of the input.
  Val restore(Val y) const {
    if (!is_blocked()) return c_.b.reshape(y, shape_);
    return c_.b.slice(c_.b.reshape(y, with_axis({blocks() * block()})), *axis_, 0, shape_[*axis_]);
  }

 private:
  void check_single(int index) const {
    if (!c_.has_input(index) || is_equal(c_.input(index)->type.count(), 1) != 0) return;
    fail(ErrorKind::kModel, "input '{}' is {}, but one scale and one zero point serve this tensor",
         c_.node.inputs[index], to_string(c_.input(index)->type));
  }

  bool is_blocked() const { return axis_ && block_size_ > 0; }
  Dim blocks() const { return ceil_div(shape_[*axis_], block_size_); }
  Dim block() const { return min(shape_[*axis_], block_size_); }
  Dims with_axis(const Dims& sizes) const {
    Dims shape = shape_;
    shape.insert(shape.erase(shape.begin() + *axis_), sizes.begin(), sizes.end());
    return shape;
  }

  NodeContext& c_;
  Dims shape_;
  int64_t block_size_;
  std::optional<int> axis_;  // None if one scale serves the whole tensor.
};

// That of the scale, if one can divide in it.
DType default_precision(Val scale) {
  if (scale->dtype() == DType::kFloat8E8M0) return DType::kFloat32;
  return is_float(scale->dtype()) ? scale->dtype() : DType::kFloat64;
}

Vals lower_quantize_linear(NodeContext& c) {
  Builder& b = c.b;
  const Granularity granularity(c);
  Val zero_point = granularity.parameter(2);
  const DType dtype = c.dtype("output_dtype", zero_point ? zero_point->dtype() : DType::kUInt8);
  if (zero_point && zero_point->dtype() != dtype) {
    fail(ErrorKind::kModel, "output_dtype is {}, but the zero point is {}", name_of(dtype),
         name_of(zero_point->dtype()));
  }
  const DType precision = c.dtype("precision", default_precision(c.input(1)));
  Val scaled =
      b.div(b.cast(granularity.data(), precision), b.cast(granularity.parameter(1), precision));
  return {
      granularity.restore(to_quantized(b, scaled, zero_point, dtype, c.flag("saturate", true)))};
}

Vals lower_dequantize_linear(NodeContext& c) {
  Builder& b = c.b;
  check_scale(c, 1);
  check_zero_point(c, 2, 0);
  const Granularity granularity(c);
  Val y = b.mul(centered(b, granularity.data(), granularity.parameter(2)),
                b.cast(granularity.parameter(1), DType::kFloat32));
  return {granularity.restore(b.cast(y, c.dtype("output_dtype", c.input(1)->dtype())))};
}

Vals lower_dynamic_quantize_linear(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  if (x->dtype() == DType::kFloat32 && ir::builds_for_cpu(b))
    return b.add_node(prim::kDynamicQuantize, {x});
  Val least = b.min(b.reduce("min", flatten(b, x), {0}, false), 0);
  Val greatest = b.max(b.reduce("max", flatten(b, x), {0}, false), 0);
  Val scale = b.where(b.equal(least, greatest), 1, b.div(b.sub(greatest, least), 255));
  Val zero_point = to_quantized(b, b.sub(0, b.div(least, scale)), nullptr, DType::kUInt8);
  return {to_quantized(b, b.div(x, scale), zero_point, DType::kUInt8), scale, zero_point};
}

Vals lower_dequantize_packed(NodeContext& c) {
  Builder& b = c.b;
  const prim::BlockFormat& format = prim::block_format(c.text("format"));
  const Dims shape = to_dims(c.ints("shape"));
  if (shape.empty() || floor_mod(shape.back(), format.elements) != 0) {
    fail(ErrorKind::kModel, "the last size of {} must be a multiple of {}, the size of a block",
         to_string(shape), format.elements);
  }
  Val blocks = b.reshape(c.input(0), {floor_div(product(shape), format.elements), format.bytes});
  Val values = b.apply(prim::kDecodeBlocks, {blocks}, {{"format", c.text("format")}});
  return {b.cast(b.reshape(values, shape), c.dtype("output_dtype", DType::kFloat32))};
}

Attributes digit_packing(const NodeContext& c) {
  if (c.has("bits") == (c.has("radix") || c.has("group_size"))) {
    fail(ErrorKind::kModel, "it needs either 'bits', or 'radix' and 'group_size'");
  }
  if (!c.has("bits")) return {{"radix", c.integer("radix")}, {"group", c.integer("group_size")}};
  const int64_t bits = c.integer("bits");
  if (bits < 1 || bits > 8) fail(ErrorKind::kModel, "bits is {}, but must be from 1 to 8", bits);
  return {{"radix", int64_t{1} << bits}, {"group", int64_t{1}}};
}

Val apply_along_axis(NodeContext& c, const Primitive& primitive, Attributes attributes, Dims dims) {
  const int64_t axis = c.integer("axis", -1);
  Val rows = c.b.move_axis(c.input(0), axis, -1);
  return c.b.move_axis(c.b.apply(primitive, {rows}, std::move(attributes), std::move(dims)), -1,
                       axis);
}

Vals lower_pack(NodeContext& c) {
  Attributes attributes = digit_packing(c);
  attributes.set("dtype", as_attribute(c.dtype("output_type", DType::kUInt8)));
  return {apply_along_axis(c, prim::kPackDigits, attributes, {})};
}

Vals lower_unpack(NodeContext& c) {
  return {apply_along_axis(c, prim::kUnpackDigits, digit_packing(c), {c.dim(1)})};
}

constexpr OperatorRow kRows[] = {
    {"DequantizeLinear", lower_dequantize_linear, "axis block_size output_dtype"},
    {"DequantizePacked", lower_dequantize_packed, "format output_dtype shape"},
    {"DynamicQuantizeLinear", lower_dynamic_quantize_linear},
    {"Pack", lower_pack, "axis bits group_size output_type radix"},
    {"QuantizeLinear", lower_quantize_linear, "axis block_size output_dtype precision saturate"},
    {"Unpack", lower_unpack, "axis bits group_size radix"},
};

}  // namespace

void check_scale(const NodeContext& c, int index) {
  if (is_float(c.input(index)->dtype())) return;
  fail(ErrorKind::kModel, "the scale '{}' must be of a floating-point type, not {}",
       c.node.inputs[index], name_of(c.input(index)->dtype()));
}

void check_zero_point(const NodeContext& c, int index, int codes_index) {
  const DType dtype = c.input(codes_index)->dtype();
  if (!c.has_input(index) || c.input(index)->dtype() == dtype) return;
  fail(ErrorKind::kModel, "the zero point '{}' must be {}, as '{}' is, not {}",
       c.node.inputs[index], name_of(dtype), c.node.inputs[codes_index],
       name_of(c.input(index)->dtype()));
}

Val to_quantized(Builder& b, Val scaled, Val zero_point, DType dtype, bool saturate) {
  if (scaled->dtype() != DType::kFloat64) scaled = b.cast(scaled, DType::kFloat32);
  if (is_integer(dtype)) scaled = b.map(ScalarOp::kRound, {scaled});
  if (zero_point) scaled = b.add(scaled, b.cast(zero_point, scaled->dtype()));
  return b.cast(scaled, dtype,
                saturate || is_integer(dtype) ? ScalarOp::kSaturatingCast : ScalarOp::kCast);
}

Val centered(Builder& b, Val x, Val zero_point) {
  Val real = b.cast(x, DType::kFloat32);
  return zero_point ? b.sub(real, b.cast(zero_point, DType::kFloat32)) : real;
}

Val scale_sums(Builder& b, Val sums, Val factor) {
  if (factor->type.count() == 1) factor = b.reshape(factor, {});
  check_broadcasts_to(factor, sums, "the scale");
  return b.mul(b.cast(sums, DType::kFloat32), b.cast(factor, DType::kFloat32));
}

OperatorRows quantization_operators() { return kRows; }

}  // namespace oarlock::onnx
