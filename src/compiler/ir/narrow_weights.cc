#include "compiler/ir/narrow_weights.h"

#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"

namespace oarlock::ir {
namespace {

using prim::kPanelWidth;
using prim::NarrowFormat;

// [N, ...] to [panels, 16, ...].
Val split_into_panels(Builder& b, Val x) {
  const Dim panels = ceil_div(x->dim(0), kPanelWidth);
  Dims after(x->rank(), 0);
  after[0] = panels * kPanelWidth - x->dim(0);
  Dims shape = x->shape();
  shape[0] = kPanelWidth;
  shape.insert(shape.begin(), panels);
  return b.reshape(b.pad(x, Dims(x->rank(), 0), after), shape);
}

// The part of each record that holds values [N, blocks], as bytes [panels, blocks, 16 * size].
Val record_field(Builder& b, Val values) {
  Val field = b.move_axis(split_into_panels(b, values), 1, 2);
  const auto size = static_cast<int64_t>(size_of(values->dtype()));
  if (size == 1) return field;
  const DType bits = size == 2 ? DType::kUInt16 : DType::kUInt32;
  Val words = b.cast(field, bits, ScalarOp::kBitcast);
  // Byte by byte, which keeps the rows of the elementwise work long.
  Vals bytes;
  for (int shift = 0; shift < 8 * size; shift += 8) {
    Val byte = b.cast(b.map(ScalarOp::kShiftRight, {words, shift}), DType::kUInt8);
    bytes.push_back(b.unsqueeze(byte, {-1}));
  }
  return b.reshape(b.concat(bytes, -1), {field->dim(0), field->dim(1), kPanelWidth * size});
}

Val record_codes(Builder& b, Val codes) {
  const Dim words = floor_div(codes->dim(2), NarrowFormat::kWordBytes);
  Val panels = split_into_panels(b, codes);
  Val by_word = b.reshape(
      panels, {panels->dim(0), kPanelWidth, codes->dim(1) * words, NarrowFormat::kWordBytes});
  return b.reshape(b.move_axis(by_word, 1, 2),
                   {panels->dim(0), codes->dim(1), kPanelWidth * codes->dim(2)});
}

Val multiply(Builder& b, Val x, Val packed, Attributes attributes, const Dim& columns) {
  attributes.set("columns", columns.constant());
  return b.apply(prim::kNarrowMatMul, {b.cast(x, DType::kFloat32), packed}, std::move(attributes));
}

}  // namespace

Val quantized_matmul(Builder& b, Val x, const QuantizedMatrix& weights, bool may_round) {
  const auto stored_as = [](Val values, DType narrow) {
    return values->dtype() == narrow ? narrow : DType::kFloat32;
  };
  NarrowFormat format{weights.bits == 4 ? DType::kUInt4 : DType::kUInt8, weights.block,
                      stored_as(weights.scales, DType::kFloat16)};
  Vals fields{record_field(b, b.cast(weights.scales, format.scale))};
  if (weights.zero_points) {
    format.zero_point = stored_as(weights.zero_points, DType::kUInt8);
    fields.push_back(record_field(b, b.cast(weights.zero_points, format.zero_point)));
  }
  fields.push_back(record_codes(b, weights.codes));
  Attributes attributes = format.attributes();
  if (may_round) attributes.set("may_round", int64_t{1});
  return multiply(b, x, b.concat(fields, 2), std::move(attributes), weights.codes->dim(0));
}

Val half_matmul(Builder& b, Val x, Val weights) {
  return multiply(b, x, pack_panels(b, weights), NarrowFormat{weights->dtype()}.attributes(),
                  weights->dim(1));
}

Val pack_panels(Builder& b, Val matrix) {
  // Padding what a transpose came from leaves one copy to do both that and the packing.
  const Node* transposed = matrix->produced_by(prim::kTranspose);
  Val source = transposed ? transposed->inputs[0] : matrix;
  const Dim panels = ceil_div(matrix->dim(-1), kPanelWidth);
  Dims after(matrix->rank(), 0);
  after[transposed ? transposed->attributes().ints("perm").back() : matrix->rank() - 1] =
      panels * kPanelWidth - matrix->dim(-1);
  Val padded = b.pad(source, Dims(matrix->rank(), 0), after);
  if (transposed) padded = b.transpose(padded, transposed->attributes().ints("perm"));
  Dims shape = matrix->shape();
  shape.back() = panels;
  shape.emplace_back(kPanelWidth);
  return b.move_axis(b.reshape(padded, shape), -2, -3);
}

Val unsigned_codes(Builder& b, Val codes) {
  Val bytes = b.cast(codes, DType::kUInt8);
  if (!is_signed_integer(codes->dtype())) return bytes;
  return b.add(bytes, 1 << (info_of(codes->dtype()).bits - 1));
}

Val pack_nibbles(Builder& b, Val nibbles) {
  const Dim pairs = floor_div(nibbles->dim(-1), 2);
  Val high = b.map(ScalarOp::kShiftLeft, {b.slice(nibbles, -1, 1, pairs, 2), 4});
  return b.map(ScalarOp::kOr, {b.slice(nibbles, -1, 0, pairs, 2), high});
}

Val unpack_fields(Builder& b, Val bytes, int64_t bits) {
  if (bytes->dtype() != DType::kUInt8) fail(ErrorKind::kModel, "packed weights must be uint8");
  if (bits == 8) return bytes;
  Vals fields;
  for (int shift = 0; shift < 8; shift += static_cast<int>(bits)) {
    Val shifted = b.map(ScalarOp::kShiftRight, {bytes, shift});
    fields.push_back(b.unsqueeze(b.map(ScalarOp::kAnd, {shifted, (1 << bits) - 1}), {-1}));
  }
  Dims shape = bytes->shape();
  shape.back() = shape.back() * (8 / bits);
  return b.reshape(b.concat(fields, -1), shape);
}

}  // namespace oarlock::ir
