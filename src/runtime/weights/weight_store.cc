#include "runtime/weights/weight_store.h"

#include <cstring>

#include "base/mapped_file.h"
#include "base/math.h"

namespace oarlock {
namespace {

// Lets go of a file's pages as it goes, so that a weight is never resident twice.
void copy_out(const Tensor& source, std::byte* target) {
  constexpr size_t kPiece = size_t{4} << 20;
  const MappedFile* file = source.buffer->mapped_file();
  if (file) file->check_unchanged();
  const size_t bytes = source.layout.bytes();
  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t size = std::min(kPiece, bytes - done);
    std::memcpy(target + done, source.data() + done, size);
    if (file) file->evict(source.offset + done, size);
  }
}

}  // namespace

WeightStore::WeightStore(std::span<const Layout> layouts) {
  int64_t total = 0;
  for (const Layout& layout : layouts) {
    tensors_.push_back({layout, {}, static_cast<size_t>(total)});
    total = saturating_add(total, round_up(static_cast<int64_t>(layout.bytes()), kBufferAlignment));
  }
  const Ref<Buffer> together = HostAllocator().allocate(total);
  for (Tensor& tensor : tensors_) tensor.buffer = together;
}

void WeightStore::store(int32_t index, const Tensor& tensor) {
  Tensor& stored = tensors_[index];
  OARLOCK_ASSERT(tensor.dtype() == stored.dtype() && tensor.shape() == stored.shape());
  if (tensor.dtype() == DType::kString) {
    stored = tensor.clone();
  } else {
    copy_out(tensor, stored.data());
  }
}

size_t WeightStore::bytes() const {
  size_t total = 0;
  for (const Tensor& tensor : tensors_) total += tensor.layout.bytes();
  return total;
}

Tensor load_constant(const Tensor& constant, Allocator& allocator) {
  if (!constant.buffer->is_borrowed()) return constant;
  Tensor copy{constant.layout, allocator.allocate(constant.layout.bytes()), 0};
  copy_out(constant, copy.data());
  return copy;
}

}  // namespace oarlock
