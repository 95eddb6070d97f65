// How a tensor's elements lie in memory.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/small_vector.h"

namespace oarlock {

using Shape = SmallVector<int64_t, 6>;

inline int64_t product(std::span<const int64_t> sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

// "[1, 3, 224]".
std::string to_string(std::span<const int64_t> sizes);

struct Layout {
  DType dtype = DType::kUnknown;
  Shape shape;
  Shape strides;  // In elements. May be zero or negative. Meaningless on an axis of size 1.

  // Row-major without gaps. Throws as make_dense() does.
  static Layout dense(DType dtype, Shape shape);

  // Sets row-major strides. Throws an input error if a size is negative or no memory could hold
  // the tensor, so arithmetic on a Layout's sizes never overflows.
  void make_dense();

  int rank() const { return static_cast<int>(shape.size()); }
  // A negative axis counts from the end.
  int64_t dim(int axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  int64_t stride(int axis) const { return strides[axis < 0 ? axis + rank() : axis]; }
  int64_t count() const { return product(shape); }
  // The number of elements spanned by the axes in [begin, end).
  int64_t count(int begin, int end) const {
    return product({shape.data() + begin, shape.data() + end});
  }
  size_t bytes() const { return static_cast<size_t>(count()) * size_of(dtype); }
  bool is_dense() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

// Gathers the elements that `layout` describes, from `source` on, into row-major order.
// Neither address needs alignment.
void copy_to_dense(const Layout& layout, const std::byte* source, std::byte* target);

}  // namespace oarlock
