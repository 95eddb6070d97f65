#include "core/growth.h"

#include "base/math.h"

namespace oarlock {

bool GrowableBuffer::try_to_extend(const Layout& past, int axis, int64_t bytes) {
  const auto element = static_cast<int64_t>(size_of(past.dtype));
  if (past.count() == 0 || bytes > pitch_ || pitch_ % element != 0 ||
      saturating_mul(past.count(0, axis), pitch_) > static_cast<int64_t>(size())) {
    return false;
  }
  int64_t stride = 1;
  for (int i = past.rank(); i-- > 0; stride *= past.shape[i]) {
    if (i == axis - 1) stride = pitch_ / element;
    if (past.shape[i] > 1 && past.strides[i] != stride) return false;
  }
  int64_t expected = line_bytes(past, axis);
  return claimed_.compare_exchange_strong(expected, bytes, std::memory_order_relaxed);
}

bool has_room_to_grow(const Tensor& tensor) {
  const GrowableBuffer* buffer = GrowableBuffer::of(*tensor.buffer);
  return buffer && buffer->pitch() > 0;
}

int64_t line_bytes(const Layout& layout, int axis) {
  return layout.count(axis, layout.rank()) * static_cast<int64_t>(size_of(layout.dtype));
}

void spread_lines(Layout& layout, int axis, int64_t pitch) {
  layout.make_dense();
  int64_t stride = pitch / static_cast<int64_t>(size_of(layout.dtype));
  for (int i = axis; i-- > 0; stride *= layout.shape[i]) layout.strides[i] = stride;
}

size_t span_bytes(const Layout& layout) {
  if (layout.count() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < layout.rank(); ++axis)
    last += (layout.shape[axis] - 1) * layout.strides[axis];
  return (last + 1) * size_of(layout.dtype);
}

}  // namespace oarlock
