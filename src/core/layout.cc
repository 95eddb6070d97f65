#include "core/layout.h"

#include <cstring>

#include "base/math.h"
#include "base/text.h"

namespace oarlock {

std::string to_string(std::span<const int64_t> sizes) { return fmt::format("[{}]", join(sizes)); }

Layout Layout::dense(DType dtype, Shape shape) {
  Layout layout{dtype, std::move(shape), {}};
  layout.make_dense();
  return layout;
}

void Layout::make_dense() {
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  strides.resize(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 0) fail(ErrorKind::kInput, "shape {} has a negative size", to_string(shape));
    strides[axis] = stride;
    stride = saturating_mul(stride, std::max<int64_t>(shape[axis], 1));
  }
  if (stride > kMaxElements) {
    fail(ErrorKind::kInput, "a tensor of shape {} is too large to hold", to_string(shape));
  }
}

bool Layout::is_dense() const {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return count() == 0;
    stride *= shape[axis];
  }
  return true;
}

void copy_to_dense(const Layout& layout, const std::byte* source, std::byte* target) {
  const int64_t count = layout.count();
  if (count == 0) return;
  const auto width = static_cast<int64_t>(size_of(layout.dtype));
  // The trailing axes that are already dense move as one run.
  int outer = layout.rank();
  int64_t run = 1;
  while (outer > 0 && (layout.shape[outer - 1] == 1 || layout.strides[outer - 1] == run)) {
    run *= layout.shape[--outer];
  }
  Shape index(outer);
  int64_t offset = 0;
  for (int64_t done = 0; done < count; done += run) {
    std::memcpy(target + done * width, source + offset * width, run * width);
    for (int axis = outer - 1; axis >= 0; --axis) {
      offset += layout.strides[axis];
      if (++index[axis] < layout.shape[axis]) break;
      offset -= layout.strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace oarlock
