#include "compiler/passes/group_norms.h"

#include <algorithm>
#include <numeric>

#include "compiler/passes/views.h"
#include "program/primitives/image.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

Ints channels_first(int rank) {
  Ints perm(rank);
  std::iota(perm.begin(), perm.end(), -1);
  perm[0] = 0;
  perm[1] = rank - 1;
  return perm;
}

Val before_reshape(Val value) {
  const Node* reshape = value->produced_by(prim::kReshape);
  return reshape ? reshape->inputs[0] : value;
}

// The image [N, S..., C] of which `view` is [N, groups, members], or null.
Val image_behind(Val view) {
  if (view->rank() != 3 || view->is_static || view->dtype() != DType::kFloat32) return nullptr;
  const Node* transposed = before_reshape(view)->produced_by(prim::kTranspose);
  if (!transposed) return nullptr;
  Val image = transposed->inputs[0];
  const Dim& groups = view->dim(1);
  if (image->rank() < 3 || transposed->attributes().ints("perm") != channels_first(image->rank()) ||
      image->dim(0) != view->dim(0) || !groups.is_constant() || groups.constant() < 1 ||
      floor_mod(image->dim(-1), groups) != 0) {
    return nullptr;
  }
  // In its own shape, what is done to it can merge with what follows.
  Val whole = before_reshape(image);
  const bool is_same =
      whole->rank() >= 3 && whole->dim(0) == image->dim(0) && whole->dim(-1) == image->dim(-1);
  return is_same ? whole : image;
}

// As `view`, but of another image of the same shape.
Val seen_like(ir::Builder& b, Val image, Val view) {
  Val source = before_reshape(view)->producer->inputs[0];
  return b.reshape(transpose(b, b.reshape(image, source->shape()), channels_first(source->rank())),
                   view->shape());
}

}  // namespace

Val standardize_groups(ir::Builder& b, const Node& node) {
  if (!node.is(prim::kNorm) || node.inputs.size() > 1 || node.attributes().integer("axis") != 2 ||
      !node.attributes().flag("center")) {
    return nullptr;
  }
  Val view = node.inputs[0];
  Val image = image_behind(view);
  if (!image) return nullptr;
  const Vals moments = b.add_node(
      prim::kGroupMoments, {image},
      {{"groups", view->dim(1).constant()}, {"epsilon", node.attributes().number("epsilon")}});
  return seen_like(b, b.mul(b.sub(image, moments[0]), moments[1]), view);
}

Val lift_from_groups(ir::Builder& b, const Node& node) {
  if (!node.is(prim::kMap) || node.inputs.size() != 2) return nullptr;
  for (const size_t side : {0, 1}) {
    Val view = node.inputs[side];
    Val parameter = node.inputs[1 - side];
    Val image = view->shape() == node.output()->shape() ? image_behind(view) : nullptr;
    if (!image || !parameter->is_static || parameter->rank() < 2 || parameter->dim(-1) != 1 ||
        parameter->dim(-2) != view->dim(1) || parameter->type.count() != view->dim(1)) {
      continue;
    }
    const Dim& groups = view->dim(1);
    Vals inputs(2, image);
    inputs[1 - side] = b.reshape(
        b.broadcast(b.reshape(parameter, {groups, 1}), {groups, floor_div(image->dim(-1), groups)}),
        {image->dim(-1)});
    return seen_like(b, b.apply(prim::kMap, std::move(inputs), node.attributes()), view);
  }
  return nullptr;
}

}  // namespace oarlock::passes
