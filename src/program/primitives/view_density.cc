#include "program/primitives/view_density.h"

#include <algorithm>

#include "program/primitives/movement.h"

namespace oarlock {

bool moves_nothing(const Dims& shape, const Ints& perm) {
  Ints moved = perm;
  std::erase_if(moved, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

bool keeps_density(const Operation& view, const Dims& input, const Dims& output) {
  if (view.is(prim::kReshape)) return true;
  if (view.is(prim::kBroadcast)) return product(input) == product(output);
  if (view.is(prim::kTranspose)) return moves_nothing(input, view.attributes.ints("perm"));
  // A slice: sizes of 1, then one run of consecutive indices, then whole axes.
  bool leading = true;
  for (size_t axis = 0; axis < output.size(); ++axis) {
    const Dim& size = output[axis];
    if (size != 1 && view.attributes.ints("steps")[axis] != 1) return false;
    if (!leading && size != input[axis]) return false;
    leading = leading && size == 1;
  }
  return true;
}

}  // namespace oarlock
