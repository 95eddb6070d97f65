#include "runtime/vm/results.h"

#include <algorithm>

#include "core/growth.h"
#include "core/memory_space.h"

namespace oarlock {

void detach(Value& result, bool is_resident, std::span<const Buffer* const> shareable) {
  if (result.is_list()) {
    for (Value& item : result.mutable_list()) detach(item, is_resident, shareable);
  }
  if (!result.is_tensor()) return;
  Tensor& tensor = result.mutable_tensor();
  const Buffer& buffer = *tensor.buffer;
  if (buffer.space()) {
    if (buffer.is_borrowed()) tensor = copy_to(tensor, buffer.space());
    return;
  }
  if (is_resident && has_room_to_grow(tensor)) return;
  const bool is_sliver = buffer.size() > 2 * tensor.layout.bytes() + 4096;
  const bool is_shared =
      !buffer.has_one_owner() && !(is_resident && std::ranges::count(shareable, &buffer) > 0);
  if (buffer.is_borrowed() || is_shared || is_sliver || !tensor.layout.is_dense() ||
      tensor.dtype() == DType::kString)
    tensor = tensor.clone();
}

}  // namespace oarlock
