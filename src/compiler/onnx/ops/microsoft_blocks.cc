// Operators on weights that are quantised in blocks: ONNX Runtime's, and the one that Oarlock's
// quantiser leaves. The weights stay small.
#include <bit>

#include "compiler/ir/narrow_weights.h"
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/composition.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/quantize.h"
#include "program/primitives/narrow.h"
#include "program/primitives/narrow_rows.h"
#include "program/quantization.h"

namespace oarlock::onnx {
namespace {

using ir::unpack_fields;
using prim::NarrowFormat;

int64_t field_bits(const NodeContext& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorKind::kModel, "bits must be 2, 4 or 8");
  return bits;
}

int64_t block_size(const NodeContext& c, std::optional<int64_t> fallback = {}) {
  const int64_t size = c.integer("block_size", fallback);
  if (size < NarrowFormat::kBlockUnit || size > NarrowFormat::kLargestBlock ||
      !std::has_single_bit(static_cast<uint64_t>(size))) {
    fail(ErrorKind::kModel, "block_size is {}, but must be a power of two from 16 up", size);
  }
  return size;
}

void require_float_scales(Val scales) {
  if (is_float(scales->dtype())) return;
  fail(ErrorKind::kModel, "the scales must be floats, not {}", name_of(scales->dtype()));
}

// An input that is a matrix of this shape, or holds its elements in that order with other axes.
Val by_column(const NodeContext& c, int index, const Dims& shape, std::string_view what) {
  Val x = c.input(index);
  const bool is_turned = x->rank() > 1 && is_equal(x->dim(0), shape[0]) == 0 && x->dim(0) != 1 &&
                         x->dim(0) != x->type.count();
  if (is_equal(x->type.count(), product(shape)) == 0 || is_turned) {
    fail(ErrorKind::kModel, "{} are {}, but K, N, bits and block_size call for {}", what,
         to_string(x->type), to_string(shape));
  }
  return c.b.reshape(x, shape);
}

Vals lower_matmul_nbits(NodeContext& c) {
  constexpr int64_t kInt8Accuracy = 4;
  Builder& b = c.b;
  if (c.has_input(4) || c.flag("weight_prepacked")) {
    fail(ErrorKind::kModel, "g_idx and weight_prepacked are not supported");
  }
  const int64_t accuracy = c.integer("accuracy_level", 0);
  if (accuracy < 0 || accuracy > kInt8Accuracy) {
    fail(ErrorKind::kModel, "accuracy_level is {}, but must be from 0 to 4", accuracy);
  }
  const int64_t bits = field_bits(c);
  const int64_t block = block_size(c);
  const Dim depth = positive_integer(c, "K");
  const Dim columns = positive_integer(c, "N");
  const Dim blocks = ceil_div(depth, block);
  Val x = input_of_rank_at_least(c, 0, 1);
  if (compute_type(x->dtype()) != DType::kFloat32) {
    fail(ErrorKind::kModel, "it multiplies floats of up to 32 bits, not {}", name_of(x->dtype()));
  }
  Dims shape = x->shape();
  shape.back() = depth;

  ir::QuantizedMatrix weights{std::max<int64_t>(bits, 4), block,
                              by_column(c, 1, {columns, blocks, block * bits / 8}, "the weights"),
                              by_column(c, 2, {columns, blocks}, "the scales")};
  if (weights.codes->dtype() != DType::kUInt8)
    fail(ErrorKind::kModel, "packed weights must be uint8");
  require_float_scales(weights.scales);
  if (c.has_input(3) && is_float(c.input(3)->dtype())) {
    weights.zero_points = by_column(c, 3, {columns, blocks}, "the zero points");
  } else if (c.has_input(3)) {
    Val bytes = by_column(c, 3, {columns, ceil_div(blocks * bits, 8)}, "the zero points");
    weights.zero_points = b.slice(unpack_fields(b, bytes, bits), 1, 0, blocks);
  }
  if (bits == 2) {
    weights.codes = ir::pack_nibbles(b, unpack_fields(b, weights.codes, bits));
    if (!weights.zero_points) weights.zero_points = b.full({columns, blocks}, DType::kUInt8, 2);
  }
  Val y = ir::quantized_matmul(b, with_shape(b, x, shape, "the left operand"), weights,
                               accuracy == kInt8Accuracy);
  return {b.cast(add_optional(b, y, wide_input(c, 5, {columns})), x->dtype())};
}

// A tensor of 4-bit integers has a byte for each, so a table is kept packed between the runs.
Val gather_nibbles(Builder& b, Val table, Val indices, int axis) {
  const bool is_worth_packing = table->is_static && info_of(table->dtype()).bits == 4 &&
                                is_integer(table->dtype()) && axis != table->rank() - 1 &&
                                floor_mod(table->dim(-1), 2) == 0;
  if (!is_worth_packing) return b.gather(table, indices, axis);
  Val bytes = ir::pack_nibbles(b, ir::unsigned_codes(b, table));
  Val codes = unpack_fields(b, b.gather(bytes, indices, axis), 4);
  return is_signed_integer(table->dtype()) ? b.sub(b.cast(codes, DType::kInt8), 8) : codes;
}

// Only the rows that are asked for are expanded, unless the blocks lie along the same axis.
Vals lower_gather_blocks(NodeContext& c) {
  Builder& b = c.b;
  const int rank = input_of_rank_at_least(c, 0, 1)->rank();
  const int along = normalize_axis(c.integer("gather_axis", 0), rank);
  int64_t axis = normalize_axis(c.integer("quantize_axis", 1), rank);
  const int64_t block = block_size(c, 128);
  const bool is_packed = c.input(0)->dtype() == DType::kUInt8;
  if (is_packed && axis != rank - 1)
    fail(ErrorKind::kModel, "blocks of bytes must lie along the last axis");
  const int64_t bits = is_packed ? field_bits(c) : 8;

  const bool gathers_first = axis != along;
  Val indices = c.input(1);
  const auto rows = [&](Val x) { return gathers_first ? gather_nibbles(b, x, indices, along) : x; };
  Dims shape = c.input(0)->shape();
  shape[axis] = ceil_div(shape[axis] * (8 / bits), block);
  require_float_scales(c.input(2));
  Val scales = rows(with_shape(b, c.input(2), shape, "the tensor of scales"));
  shape[axis] = ceil_div(shape[axis] * bits, 8);
  Val zero_points = c.has_input(3)
                        ? rows(with_shape(b, c.input(3), shape, "the tensor of zero points"))
                        : nullptr;
  Val data = rows(c.input(0));
  if (is_packed) {
    data = unpack_fields(b, data, bits);
    zero_points = zero_points ? b.slice(unpack_fields(b, zero_points, bits), -1, 0, scales->dim(-1))
                              : b.scalar(DType::kUInt8, 1 << (bits - 1));
  }
  if (axis > along) axis += indices->rank() - 1;
  Val y = lower_as(c, "DequantizeLinear", {data, scales, zero_points},
                   {{"axis", axis}, {"block_size", block}})[0];
  return {gathers_first ? y : b.gather(y, indices, along)};
}

Vals lower_widen(NodeContext& c) {
  const Quantization how = Quantization::from_tensor(c.constant(1));
  Attributes attributes = how.format.attributes();
  attributes.set("columns", how.columns());
  attributes.set("depth", how.depth());
  Val rows = c.b.apply(prim::kNarrowRows, {c.input(0)}, std::move(attributes));
  return {c.b.cast(c.b.move_axis(rows, 1, how.depth_axis), how.original.dtype)};
}

constexpr OperatorRow kRows[] = {
    {kWidenOperator, lower_widen, {}, kOwnDomain},
    {"GatherBlockQuantized", lower_gather_blocks, "bits block_size gather_axis quantize_axis",
     kMicrosoft},
    {"MatMulNBits", lower_matmul_nbits, "K N accuracy_level bits block_size weight_prepacked",
     kMicrosoft},
};

}  // namespace

OperatorRows microsoft_block_operators() { return kRows; }

}  // namespace oarlock::onnx
