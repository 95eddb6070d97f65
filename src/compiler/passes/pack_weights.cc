// Packing and Winograd's transform are built from ordinary primitives on the weights, which
// fold_constants() then moves into `prepare`.
#include <algorithm>
#include <cmath>

#include "compiler/ir/narrow_weights.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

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

// The tile to transform the weights for, or 0 to leave the choice and the transform to each run.
// Larger tiles save more arithmetic, but their weights are larger and each is used for fewer tiles,
// so on small images reading them costs more than is saved.
int64_t winograd_tile(const Node& conv) {
  const Attributes& attributes = conv.attributes();
  const Ints ones{1, 1};
  if (attributes.ints("kernel") != Ints{3, 3} || attributes.integer("groups") != 1 ||
      attributes.ints("strides") != ones || attributes.ints("dilations") != ones) {
    return 0;
  }
  const auto inputs = static_cast<double>(conv.inputs[1]->dim(2).constant());
  const auto outputs = static_cast<double>(conv.inputs[1]->dim(3).constant());
  // Large weights take about as long to transform as their larger transforms take to read. So they
  // are stored only for small tiles, on an image that is known to be small.
  const bool is_large = inputs * outputs >= 256 * 256;
  if (is_large && !(conv.output()->dim(1) * conv.output()->dim(2)).is_constant()) return 0;
  constexpr int64_t kLikelySide = 56;
  const auto size_of_axis = [&](int axis, int64_t likely) {
    const Dim& size = conv.output()->dim(axis);
    return size.is_constant() ? size.constant() : likely;
  };
  const auto patches = [&](int64_t tile) {
    const auto along = [&](int axis) {
      return std::ceil(static_cast<double>(size_of_axis(axis, kLikelySide)) /
                       static_cast<double>(tile));
    };
    return static_cast<double>(size_of_axis(0, 1)) * along(1) * along(2);
  };
  // A run finishes the transform in registers for so few, and then only waits for memory.
  if (is_large && patches(4) <= 4) return 0;
  // The rows that each matrix of weights is multiplied with. Reading it from memory takes as long
  // as a dozen of them.
  const auto rows = [&](int64_t tile) { return std::max(patches(tile), 12.0); };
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
  return is_large && best == 4 ? 0 : best;
}

Val pack_conv(ir::Builder& b, const Node& conv) {
  Val weights = conv.inputs[1];
  Attributes attributes = conv.attributes();
  const int64_t groups = attributes.integer("groups");
  const Dim rows = floor_div(weights->type.count(), weights->dim(-1));
  if (groups > 1 && prim::can_interleave(attributes, weights->dim(-2).constant())) {
    weights = b.reshape(weights, {rows, weights->dim(-1)});
    attributes.set("weights", "interleaved");
  } else if (groups > 1 && weights->dim(-2) == 1) {
    return nullptr;
  } else if (const int64_t tile = winograd_tile(conv)) {
    weights = winograd_transform(b, weights, tile);
    attributes.set("weights", "winograd");
    attributes.set("tile", tile);
  } else {
    weights =
        b.move_axis(b.reshape(weights, {rows, groups, floor_div(weights->dim(-1), groups)}), 1, 0);
    attributes.set("weights", "panels");
  }
  Vals inputs = conv.inputs;
  inputs[1] = ir::pack_panels(b, weights);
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
  inputs[1] = ir::pack_panels(b, b.reshape(weights, matrix));
  return b.apply(prim::kMatMul, std::move(inputs), std::move(attributes));
}

}  // namespace

void pack_weights(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    if (!node.is(prim::kConv) && !node.is(prim::kMatMul)) return nullptr;
    if (!rewriter.b.module().targets[node.device].packs_weights) return nullptr;
    Val weights = node.inputs[1];
    if (!weights->is_static || node.output()->is_static || weights->dtype() != DType::kFloat32 ||
        weights->type.count() == 0)
      return nullptr;
    return node.is(prim::kConv) ? pack_conv(rewriter.b, node) : pack_matmul(rewriter.b, node);
  });
}

}  // namespace oarlock::passes
