// What the reference kernels share: whole tensors as vectors of wide numbers, and index arithmetic.
#pragma once

#include <vector>

#include "runtime/device/kernel.h"

namespace oarlock::reference {

// Converts dense elements as kCast does.
void convert(DType from, const void* source, DType to, void* target, size_t count);

// The elements of a numeric input, converted to T.
template <class T = double>
std::vector<T> read_input(const KernelArgs& args, size_t index) {
  const Layout& layout = args.shapes.inputs[index];
  std::vector<T> values(layout.count());
  convert(layout.dtype, args.in(index), dtype_of<T>(), values.data(), values.size());
  return values;
}

// Converts one value for each element of the output.
template <class T>
void write_output(const KernelArgs& args, const std::vector<T>& values, size_t index = 0) {
  const Layout& layout = args.shapes.outputs[index];
  OARLOCK_ASSERT(std::ssize(values) == layout.count());
  convert(dtype_of<T>(), values.data(), layout.dtype, args.out(index), values.size());
}

// Calls `visit(T{})` with the widest type of the same kind: double, int64_t or uint64_t.
template <class Visit>
void visit_wide(DType type, Visit visit) {
  if (is_float(type)) return visit(double{});
  if (type == DType::kUInt64) return visit(uint64_t{});
  visit(int64_t{});
}

// Integers wrap.
template <class T>
T wrapping_add(T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
}
template <class T>
T wrapping_mul(T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
}

// Steps `index` on in row-major order. After the last one it returns to zero and gives false.
inline bool next_index(Shape& index, std::span<const int64_t> shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// The offset in `layout` of the element that broadcasting puts at `index`. The last `skipped` axes
// of the layout take no part.
inline int64_t broadcast_offset(const Layout& layout, const Shape& index, int skipped = 0) {
  const int rank = layout.rank() - skipped;
  int64_t offset = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (layout.shape[axis] != 1) offset += index[index.size() - rank + axis] * layout.strides[axis];
  }
  return offset;
}

// A dense tensor seen as [outer, length, inner] around one axis.
struct AxisSplit {
  AxisSplit(const Layout& layout, int64_t axis)
      : outer(layout.count(0, static_cast<int>(axis))),
        length(layout.shape[axis]),
        inner(layout.count(static_cast<int>(axis) + 1, layout.rank())) {}

  // A line is the elements whose indices differ on the axis alone.
  int64_t lines() const { return outer * inner; }
  int64_t offset(int64_t line, int64_t position) const {
    return (line / inner * length + position) * inner + line % inner;
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

[[noreturn]] void fail_on_index(int64_t index, int64_t size);

// `index` in [0, size), from one in [-size, size). Anything else is an input error.
inline int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) fail_on_index(index, size);
  return index < 0 ? index + size : index;
}

}  // namespace oarlock::reference
