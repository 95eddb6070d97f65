// Operators that read or write at positions that a tensor gives, and masks made from positions.
#include "program/primitives/indexing.h"

#include <algorithm>

#include "base/math.h"
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"
#include "compiler/onnx/ops/selection.h"

namespace oarlock::onnx {
namespace {

// A vector with one value in [0, greatest] for each entry along `axis` of x, laid along it.
Val per_entry(Builder& b, Val values, Val x, int axis, const std::string& what,
              const Dim& greatest) {
  Dims shape(x->rank(), 1);
  shape[axis] = x->dim(axis);
  values = checked_up_to(b, values, greatest, what);
  return b.reshape(b.cast(values, DType::kInt64), shape);
}

Val gather_elements(Builder& b, Val x, Val indices, int64_t axis) {
  return b.apply(prim::kGatherElements, {x, indices},
                 {{"axis", int64_t{normalize_axis(axis, x->rank())}}});
}

Vals lower_gather_elements(NodeContext& c) {
  return {gather_elements(c.b, c.input(0), c.input(1), c.integer("axis", 0))};
}

Vals lower_scatter_elements(NodeContext& c) {
  return {scatter_elements(c.b, c.input(0), c.input(1), c.input(2), c.integer("axis", 0),
                           c.text("reduction", "none"))};
}

// The data of GatherND or ScatterND with the axes that are indexed merged into the first, and the
// index tuples as positions along that axis.
struct FlatIndexing {
  Val rows;
  Val positions;
  Dims row_shape;
};

FlatIndexing flatten_indexing(NodeContext& c, int64_t batch_rank) {
  Builder& b = c.b;
  Val x = c.input(0);
  Val indices = input_of_rank_at_least(c, 1, 1);
  const int64_t coordinates = c.fixed_size(1, -1);
  if (batch_rank < 0 || batch_rank >= indices->rank() || coordinates > x->rank() - batch_rank) {
    fail(ErrorKind::kModel, "{} cannot index {} with {} batch axes", to_string(indices->type),
         to_string(x->type), batch_rank);
  }
  const auto first = static_cast<int>(batch_rank);
  const auto end = static_cast<int>(batch_rank + coordinates);
  const Dims indexed = sizes_between(x, first, end);
  const Dims row_shape = sizes_between(x, end, x->rank());
  Dims batch = sizes_between(x, 0, first);
  Val positions = b.apply(prim::kFlatIndex, {indices}, {}, indexed);
  if (batch_rank > 0) {
    batch.resize(positions->rank(), 1);
    Val starts = b.mul(b.reshape(b.iota(product(batch)), batch), b.from_dim(product(indexed)));
    positions = b.add(positions, b.broadcast(starts, positions->shape()));
  }
  return {b.reshape(x, joined({product(batch) * product(indexed)}, row_shape)), positions,
          row_shape};
}

Vals lower_gather_nd(NodeContext& c) {
  const FlatIndexing flat = flatten_indexing(c, c.integer("batch_dims", 0));
  return {c.b.gather(flat.rows, flat.positions, 0)};
}

Vals lower_scatter_nd(NodeContext& c) {
  Builder& b = c.b;
  const FlatIndexing flat = flatten_indexing(c, 0);
  const Dims expected = joined(flat.positions->shape(), flat.row_shape);
  const Dims shape{flat.positions->type.count(), product(flat.row_shape)};
  Val updates = b.reshape(with_shape(b, c.input(2), expected, "the updates"), shape);
  Val indices = b.broadcast(b.reshape(flat.positions, {shape[0], 1}), shape);
  Val rows = b.reshape(flat.rows, {flat.rows->dim(0), shape[1]});
  return {b.reshape(scatter_elements(b, rows, indices, updates, 0, c.text("reduction", "none")),
                    c.input(0)->shape())};
}

Vals lower_tensor_scatter(NodeContext& c) {
  Builder& b = c.b;
  Val cache = c.input(0);
  Val update = c.input(1);
  const int axis = normalize_axis(c.integer("axis", -2), cache->rank());
  if (axis == 0) fail(ErrorKind::kModel, "the sequence axis cannot be the batch axis");
  const std::string mode = choice(c, "mode", {"linear", "circular"});
  const Dim& capacity = cache->dim(axis);
  Dims shape = cache->shape();
  shape[axis] = update->dim(axis);

  Val positions = b.iota(shape[axis], axis, cache->rank());
  if (c.has_input(2)) {
    const Dim last = mode == "linear" ? capacity - shape[axis] : kInt64Max - shape[axis];
    positions = b.add(positions, per_entry(b, c.input(2), cache, 0, "a write index", last));
  }
  if (c.has_input(2) && mode == "circular") {
    positions = b.map(ScalarOp::kMod, {positions, b.from_dim(max(capacity, 1))});
  }
  return {scatter_elements(b, cache, b.broadcast(positions, shape), update, axis)};
}

Vals lower_one_hot(NodeContext& c) {
  Builder& b = c.b;
  const Dim depth = b.read_values(b.reshape(b.cast(c.input(1), DType::kInt64), {}))[0];
  Val indices = b.cast(c.input(0), DType::kInt64);
  if (c.opset() >= 11) {
    indices = b.where(b.less(indices, 0), b.add(indices, b.from_dim(depth)), indices);
  }
  const int rank = indices->rank() + 1;
  const int axis = normalize_axis(c.integer("axis", -1), rank);
  Val values = b.reshape(c.input(2), {2});
  Val is_hot = b.equal(b.unsqueeze(indices, {axis}), b.iota(depth, axis, rank));
  return {b.where(is_hot, b.slice(values, 0, 1, 1), b.slice(values, 0, 0, 1))};
}

Vals lower_reverse_sequence(NodeContext& c) {
  Builder& b = c.b;
  Val x = c.input(0);
  const int batch_axis = normalize_axis(c.integer("batch_axis", 1), x->rank());
  const int time_axis = normalize_axis(c.integer("time_axis", 0), x->rank());
  if (batch_axis == time_axis) fail(ErrorKind::kModel, "batch_axis and time_axis must differ");
  Val lengths = per_entry(b, c.input(1), x, batch_axis, "a sequence length", x->dim(time_axis));
  Val time = b.iota(x->dim(time_axis), time_axis, x->rank());
  Val source = b.where(b.less(time, lengths), b.sub(b.sub(lengths, 1), time), time);
  return {gather_elements(b, x, b.broadcast(source, x->shape()), time_axis)};
}

Vals lower_compress(NodeContext& c) {
  Val x = c.has("axis") ? c.input(0) : flatten(c.b, c.input(0));
  return {compress(c.b, x, input_of_rank(c, 1, 1), c.integer("axis", 0))};
}

// For each row of the matrices in x, the column in which diagonal `k` crosses it.
Val diagonal_columns(Builder& b, Val x, Val k) {
  constexpr double kBeyondAnySize = 0x1p62;
  return b.add(b.iota(x->dim(-2), 0, 2), b.min(k, kBeyondAnySize));
}

Vals lower_trilu(NodeContext& c) {
  Builder& b = c.b;
  Val x = input_of_rank_at_least(c, 0, 2);
  Val edge = diagonal_columns(b, x, c.has_input(1) ? b.reshape(c.input(1), {}) : b.from_dim(0));
  Val column = b.iota(x->dim(-1), 1, 2);
  Val kept = c.flag("upper", true) ? b.less_equal(edge, column) : b.less_equal(column, edge);
  return {b.where(kept, x, zero_of(b, x->dtype()))};
}

Vals lower_eye_like(NodeContext& c) {
  Builder& b = c.b;
  Val x = input_of_rank(c, 0, 2);
  Val ones = diagonal_columns(b, x, b.from_dim(c.integer("k", 0)));
  return {b.cast(b.equal(ones, b.iota(x->dim(1), 1, 2)), c.dtype("dtype", x->dtype()))};
}

Vals lower_array_feature_extractor(NodeContext& c) {
  Val x = c.input(0)->rank() == 1 ? c.b.unsqueeze(c.input(0), {0}) : c.input(0);
  return {c.b.gather(x, flatten(c.b, c.input(1)), -1)};
}

constexpr OperatorRow kRows[] = {
    {"ArrayFeatureExtractor", lower_array_feature_extractor, "", "ai.onnx.ml"},
    {"Compress", lower_compress, "axis"},
    {"EyeLike", lower_eye_like, "dtype k"},
    {"GatherElements", lower_gather_elements, "axis"},
    {"GatherND", lower_gather_nd, "batch_dims"},
    {"OneHot", lower_one_hot, "axis"},
    {"ReverseSequence", lower_reverse_sequence, "batch_axis time_axis"},
    {"Scatter", lower_scatter_elements, "axis"},
    {"ScatterElements", lower_scatter_elements, "axis reduction"},
    {"ScatterND", lower_scatter_nd, "reduction"},
    {"TensorScatter", lower_tensor_scatter, "axis mode"},
    {"Trilu", lower_trilu, "upper"},
};

}  // namespace

OperatorRows indexing_operators() { return kRows; }

}  // namespace oarlock::onnx
