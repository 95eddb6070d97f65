// Packing and Winograd's transform are built from ordinary primitives on the weights, which
// fold_constants() then moves into `prepare`.
#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

// [..., K, N] to [..., panels, K, 16].
Val pack(ir::Builder& b, Val matrix) {
  // Padding what a transpose came from leaves one copy to do both that and the packing.
  const Node* transposed = matrix->produced_by(prim::kTranspose);
  Val source = transposed ? transposed->inputs[0] : matrix;
  const Dim panels = ceil_div(matrix->dim(-1), prim::kPanelWidth);
  Dims after(matrix->rank(), 0);
  after[transposed ? transposed->attributes().ints("perm").back() : matrix->rank() - 1] =
      panels * prim::kPanelWidth - matrix->dim(-1);
  Val padded = b.pad(source, Dims(matrix->rank(), 0), after);
  if (transposed) padded = b.transpose(padded, transposed->attributes().ints("perm"));
  Dims shape = matrix->shape();
  shape.back() = panels;
  shape.emplace_back(prim::kPanelWidth);
  return b.move_axis(b.reshape(padded, shape), -2, -3);
}

// [3, 3, C, O] to [T * T, C, O]: one product with the Kronecker square of G.
Val winograd_transform(ir::Builder& b, Val weights, int64_t tile) {
  const std::span<const double> g = prim::winograd_weight_transform(tile);
  const int64_t side = tile + 2;
  Doubles square;
  for (int64_t point = 0; point < side * side; ++point) {
    for (int64_t tap = 0; tap < 9; ++tap)
      square.push_back(g[point / side * 3 + tap / 3] * g[point % side * 3 + tap % 3]);
  }
  Val transform = b.constant(Tensor::from_doubles(DType::kFloat32, {side * side, 9}, square));
  Val taps = b.reshape(weights, {9, weights->dim(2) * weights->dim(3)});
  return b.reshape(b.matmul(transform, taps), {side * side, weights->dim(2), weights->dim(3)});
}

// 0 for none. Larger tiles save more arithmetic, but their weights are larger and each is used for
// fewer tiles, so on small images reading them costs more than is saved.
int64_t winograd_tile(const Node& conv) {
  const Attributes& attributes = conv.attributes();
  const Ints ones{1, 1};
  if (attributes.ints("kernel") != Ints{3, 3} || attributes.integer("groups") != 1 ||
      attributes.ints("strides") != ones || attributes.ints("dilations") != ones) {
    return 0;
  }
  const auto inputs = static_cast<double>(conv.inputs[1]->dim(2).constant());
  const auto outputs = static_cast<double>(conv.inputs[1]->dim(3).constant());
  // An image of unknown size is taken to be small where there are many channels.
  const int64_t likely_side = inputs * outputs > 256 * 256 ? 7 : 56;
  const auto size_of_axis = [&](int axis, int64_t likely) {
    const Dim& size = conv.output()->dim(axis);
    return size.is_constant() ? size.constant() : likely;
  };
  // The rows that each matrix of weights is multiplied with. Reading it from memory takes as long
  // as a dozen of them.
  const auto rows = [&](int64_t tile) {
    const auto along = [&](int axis) {
      return std::ceil(static_cast<double>(size_of_axis(axis, likely_side)) /
                       static_cast<double>(tile));
    };
    return std::max(static_cast<double>(size_of_axis(0, 1)) * along(1) * along(2), 12.0);
  };
  // Fitted to kernel_bench: what transforming the input and the output adds.
  const double overhead = 1 + 16 / inputs + 8 / outputs;
  int64_t best = 0;
  double best_cost = 9 * rows(1);
  for (const int64_t tile : {2, 4}) {
    const double cost = static_cast<double>((tile + 2) * (tile + 2)) * rows(tile) * overhead;
    // Larger weights must pay for their memory.
    if (cost > 0.8 * best_cost) continue;
    best = tile;
    best_cost = cost;
  }
  return best;
}

Val pack_conv(ir::Builder& b, const Node& conv) {
  Val weights = conv.inputs[1];
  Attributes attributes = conv.attributes();
  const int64_t groups = attributes.integer("groups");
  const bool is_depthwise = groups > 1 && weights->dim(-2) == 1;
  if (is_depthwise) return nullptr;
  if (const int64_t tile = winograd_tile(conv)) {
    weights = winograd_transform(b, weights, tile);
    attributes.set("weights", "winograd");
    attributes.set("tile", tile);
  } else {
    const Dim rows = floor_div(weights->type.count(), weights->dim(-1));
    weights =
        b.move_axis(b.reshape(weights, {rows, groups, floor_div(weights->dim(-1), groups)}), 1, 0);
    attributes.set("weights", "panels");
  }
  Vals inputs = conv.inputs;
  inputs[1] = pack(b, weights);
  return b.apply(prim::kConv, std::move(inputs), std::move(attributes), conv.dims);
}

Val pack_matmul(ir::Builder& b, const Node& matmul) {
  Val weights = matmul.inputs[1];
  const Dims matrix{weights->dim(-2), weights->dim(-1)};
  if (weights->type.count() != product(matrix) || weights->rank() > matmul.inputs[0]->rank())
    return nullptr;
  Attributes attributes = matmul.attributes();
  attributes.set("packed_columns", matrix[1].constant());
  Vals inputs = matmul.inputs;
  inputs[1] = pack(b, b.reshape(weights, matrix));
  return b.apply(prim::kMatMul, std::move(inputs), std::move(attributes));
}

}  // namespace

void pack_weights(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    if (!node.is(prim::kConv) && !node.is(prim::kMatMul)) return nullptr;
    Val weights = node.inputs[1];
    if (!weights->is_static || node.output()->is_static || weights->dtype() != DType::kFloat32 ||
        weights->type.count() == 0)
      return nullptr;
    return node.is(prim::kConv) ? pack_conv(rewriter.b, node) : pack_matmul(rewriter.b, node);
  });
}

}  // namespace oarlock::passes
