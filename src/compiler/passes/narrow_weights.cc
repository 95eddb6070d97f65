// Constant folding would widen weights once and for all. This finds the widening first, while it is
// still as the importer wrote it, and moves it into the product or past the lookup that follows.
#include "compiler/ir/narrow_weights.h"

#include <algorithm>

#include "base/math.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantization_match.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/narrow_rows.h"

namespace oarlock::passes {
namespace {

using prim::NarrowFormat;

bool is_half(DType type) { return type == DType::kFloat16 || type == DType::kBFloat16; }

// The half-precision value that this one is widened from, if any.
Val as_half(ir::Builder& b, Val value) {
  const ViewChain views(value);
  Val narrow = before_cast(views.source());
  return is_half(narrow->dtype()) && narrow->is_static ? views.of(b, narrow) : nullptr;
}

// The widening of a matrix that is packed already, if the value is that with its depth on this
// axis.
const Node* as_packed(Val value, int depth_axis) {
  constexpr int kMostSteps = 16;
  for (int step = 0; step < kMostSteps && value->rank() == 2; ++step) {
    if (const Node* rows = value->produced_by(prim::kNarrowRows))
      return depth_axis == 1 && rows->inputs.size() == 1 ? rows : nullptr;
    if (!is_half(value->dtype()) && value->dtype() != DType::kFloat32) break;
    const Node* transpose = value->produced_by(prim::kTranspose);
    value = transpose ? transpose->inputs[0] : before_cast(value);
    if (transpose) depth_axis = 1 - depth_axis;
  }
  return nullptr;
}

// The zero points of unsigned_codes(). Null if that is their middle.
Val unsigned_zero_points(ir::Builder& b, const Dequantized& parts) {
  const DType dtype = parts.codes->dtype();
  const int middle = 1 << (info_of(dtype).bits - 1);
  const int shift = is_signed_integer(dtype) ? middle : 0;
  if (!parts.zero_points) return shift >= 8 ? nullptr : b.scalar(DType::kUInt8, shift);
  Val given = before_cast(parts.zero_points);
  return given->dtype() == dtype ? ir::unsigned_codes(b, given) : b.add(parts.zero_points, shift);
}

// Weights [K, N] that DequantizeLinear gives, or their transpose: with one scale, one for each
// column, or blocks along the depth.
std::optional<ir::QuantizedMatrix> as_quantized_matrix(ir::Builder& b, Val weights) {
  const int64_t depth = weights->dim(0).constant();
  const Dim columns = weights->dim(1);
  const Node* transpose = weights->produced_by(prim::kTranspose);
  const int depth_axis = transpose ? 1 : 0;
  if (transpose) weights = transpose->inputs[0];
  if (const Node* slice = weights->produced_by(prim::kSlice)) {
    const bool drops_filling = slice->dims[0] == 0 && slice->dims[1] == 0 &&
                               slice->attributes().ints("steps") == Ints{1, 1} &&
                               slice->inputs[0]->dim(1 - depth_axis) == columns;
    if (!drops_filling) return {};
    weights = slice->inputs[0];
  }
  if (const Node* merge = weights->produced_by(prim::kReshape)) weights = merge->inputs[0];
  const std::optional<Dequantized> parts = as_dequantized(weights);
  const int rank = weights->rank();
  const int column_axis = transpose ? 0 : rank - 1;
  if (!parts || rank < 2 || rank > 3 || weights->dim(column_axis) != columns) return {};

  // Each operand as [N, blocks, block], or 1 where it is broadcast.
  const auto by_column = [&](Val x) {
    Dims shape = x->shape();
    shape.insert(shape.begin(), rank - x->rank(), 1);
    x = b.move_axis(b.reshape(x, shape), column_axis, 0);
    return rank == 3 ? x : b.unsqueeze(x, {1});
  };
  Val codes = by_column(ir::unsigned_codes(b, parts->codes));
  const Dim blocks = codes->dim(1);
  const int64_t given_block = codes->dim(2).constant();
  const int64_t block = blocks == 1 ? round_up(given_block, 32) : given_block;
  if (block % NarrowFormat::kBlockUnit != 0 || block > NarrowFormat::kLargestBlock ||
      blocks != ceil_div(depth, block)) {
    return {};
  }
  ir::QuantizedMatrix matrix{std::max<int64_t>(info_of(parts->codes->dtype()).bits, 4), block,
                             b.pad(codes, Dims(3, 0), {0, 0, block - given_block}),
                             before_cast(parts->scales), unsigned_zero_points(b, *parts)};
  if (matrix.scales->dtype() != DType::kFloat16) matrix.scales = parts->scales;
  for (Val* parameter : {&matrix.scales, &matrix.zero_points}) {
    if (!*parameter) continue;
    Val arranged = by_column(*parameter);
    if (arranged->dim(2) != 1) return {};
    *parameter = b.broadcast(b.squeeze(arranged, {2}), {columns, blocks});
  }
  if (matrix.bits == 4) matrix.codes = ir::pack_nibbles(b, matrix.codes);
  return matrix;
}

Val narrow_product(ir::Builder& b, const Node& matmul) {
  Val x = matmul.inputs[0];
  Val weights = matmul.inputs[1];
  // A narrower matrix would be mostly the filling of its one panel.
  if (weights->rank() != 2 || weights->dim(0) == 0 || x->dim(-1) != weights->dim(0) ||
      weights->dim(1).constant() < prim::kPanelWidth) {
    return nullptr;
  }
  if (const Node* rows = as_packed(weights, 0)) {
    Attributes attributes = NarrowFormat::of(rows->attributes()).attributes();
    attributes.set("columns", weights->dim(1).constant());
    return b.apply(prim::kNarrowMatMul, {x, rows->inputs[0]}, std::move(attributes));
  }
  if (const auto matrix = as_quantized_matrix(b, weights))
    return ir::quantized_matmul(b, x, *matrix);
  Val half = as_half(b, weights);
  return half ? ir::half_matmul(b, x, half) : nullptr;
}

// Only the rows that are looked up are widened.
Val narrow_lookup(ir::Builder& b, const Node& gather) {
  Val table = gather.inputs[0];
  const auto axis = static_cast<int>(gather.attributes().integer("axis"));
  const auto rows = [&](Val x) { return b.gather(x, gather.inputs[1], axis); };
  if (const Node* all = axis == 0 ? as_packed(table, 1) : nullptr) {
    return b.cast(b.apply(prim::kNarrowRows, {all->inputs[0], gather.inputs[1]}, all->attributes()),
                  table->dtype());
  }
  if (table->dtype() != DType::kFloat32) return nullptr;
  if (Val half = as_half(b, table)) return b.cast(rows(half), table->dtype());
  const std::optional<Dequantized> parts = as_dequantized(table);
  if (!parts || axis != 0) return nullptr;
  const auto parameter = [&](Val x) {
    if (x->rank() < table->rank()) return x;
    return x->dim(0) == 1 ? b.squeeze(x, {0}) : rows(x);
  };
  Val real = b.cast(rows(parts->codes), table->dtype());
  if (parts->zero_points) real = b.sub(real, parameter(parts->zero_points));
  return b.mul(real, parameter(parts->scales));
}

}  // namespace

void keep_weights_narrow(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    if (node.output()->is_static) return nullptr;
    if (node.is(prim::kMatMul) && node.inputs[1]->is_static &&
        node.output()->dtype() == DType::kFloat32)
      return narrow_product(rewriter.b, node);
    if (node.is(prim::kGather) && node.inputs[0]->is_static) return narrow_lookup(rewriter.b, node);
    return nullptr;
  });
}

}  // namespace oarlock::passes
