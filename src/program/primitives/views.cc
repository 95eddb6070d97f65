#include "program/primitives/views.h"

#include "program/primitives/movement.h"

namespace oarlock {

ViewRule::ViewRule(const Operation& op) : primitive_(op.primitive) {
  OARLOCK_ASSERT(primitive_->has(kIsView));
  if (op.is(prim::kTranspose)) axes_.assign(op.attributes.ints("perm"));
  if (op.is(prim::kSlice)) axes_.assign(op.attributes.ints("steps"));
}

int64_t ViewRule::apply(const Layout& input, std::span<const int64_t> dims, Layout& output) const {
  output.make_dense();
  if (primitive_ == &prim::kReshape || output.count() == 0) return 0;
  int64_t offset = 0;
  for (int axis = 0; axis < output.rank(); ++axis) {
    int64_t& stride = output.strides[axis];
    if (primitive_ == &prim::kTranspose) {
      stride = input.strides[axes_[axis]];
    } else if (primitive_ == &prim::kSlice) {
      offset += dims[axis] * input.strides[axis];
      // A step may be huge where it is never taken.
      stride = input.strides[axis] * (output.shape[axis] > 1 ? axes_[axis] : 1);
    } else {
      const int source = axis - (output.rank() - input.rank());
      stride = source >= 0 && input.shape[source] != 1 ? input.strides[source] : 0;
    }
  }
  return offset * static_cast<int64_t>(size_of(input.dtype));
}

}  // namespace oarlock
