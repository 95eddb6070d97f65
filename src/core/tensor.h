// A strided view of a buffer. Copies share the buffer; once published, a tensor is never written.
#pragma once

#include <span>
#include <vector>

#include "core/buffer.h"
#include "core/layout.h"

namespace oarlock {

struct Tensor {
  Layout layout;
  Ref<Buffer> buffer;
  size_t offset = 0;  // In bytes, of the element whose indices are all zero.

  // Dense, uninitialised, on the host.
  static Tensor allocate(DType dtype, Shape shape);
  // Converted to `dtype`. There must be as many values as the shape has elements.
  static Tensor from_ints(DType dtype, Shape shape, std::span<const int64_t> values);
  static Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values);

  DType dtype() const { return layout.dtype; }
  const Shape& shape() const { return layout.shape; }
  int rank() const { return layout.rank(); }
  int64_t count() const { return layout.count(); }

  // For host tensors. One that lies in a mapped file may be misaligned: clone() it first.
  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(buffer->host() + offset);
  }

  // A dense, aligned host copy that owns its memory, and its strings if it has any.
  Tensor clone() const;

  // The elements of a numeric host tensor in row-major order, converted.
  std::vector<int64_t> to_ints() const;
  std::vector<double> to_doubles() const;
};

}  // namespace oarlock
