// The loops that visit several operands together: the host's side of NEST in code/common.cl.
#pragma once

#include <algorithm>

#include "core/layout.h"

namespace oarlock::gpu {

// Axes of size 1 are dropped, and those that every operand steps through evenly are merged, so
// dense operands leave one axis and a thread finds its elements without dividing.
class Nest {
 public:
  explicit Nest(size_t operands) : operands_(operands) {}

  // Adds an axis outside those so far. `stride_of(operand)` is in elements.
  template <class StrideOf>
  void add(int64_t size, const StrideOf& stride_of) {
    if (size == 1) return;
    bool merges = rank() > 0;
    for (size_t i = 0; i < operands_ && merges; ++i) {
      merges = stride_of(i) == stride(rank() - 1, i) * sizes_.back();
    }
    if (merges) {
      sizes_.back() *= size;
      return;
    }
    sizes_.push_back(size);
    for (size_t i = 0; i < operands_; ++i) strides_.push_back(stride_of(i));
  }
  void add(int64_t size, std::initializer_list<int64_t> strides) {
    add(size, [&](size_t operand) { return strides.begin()[operand]; });
  }

  // Leaves an axis to the caller: it gets size 1.
  void take(int axis) { sizes_[axis] = 1; }
  // The axes that have not been taken, merged again.
  Nest rest() const {
    Nest result(operands_);
    for (int axis = 0; axis < rank(); ++axis) {
      result.add(size(axis), [&](size_t operand) { return stride(axis, operand); });
    }
    return result;
  }

  // Axis 0 is the innermost. Beyond the rank, sizes are 1 and strides 0.
  int rank() const { return static_cast<int>(sizes_.size()); }
  int64_t size(int axis) const { return axis < rank() ? sizes_[axis] : 1; }
  int64_t stride(int axis, size_t operand) const {
    return axis < rank() ? strides_[axis * operands_ + operand] : 0;
  }
  int64_t count() const { return product(sizes_); }
  size_t operands() const { return operands_; }

 private:
  size_t operands_;
  SmallVector<int64_t, 8> sizes_;
  SmallVector<int64_t, 72> strides_;
};

// The most axes that a nest over this tensor can have.
inline int most_nest_axes(const Layout& layout) {
  return layout.rank() - static_cast<int>(std::ranges::count(layout.shape, 1));
}

// The stride of an operand that is broadcast to a result. `axis` is negative: it counts from the
// end.
inline int64_t broadcast_stride(const Layout& operand, int axis) {
  return -axis > operand.rank() || operand.dim(axis) == 1 ? 0 : operand.stride(axis);
}

}  // namespace oarlock::gpu
