#include "runtime/weights/weight_store.h"

#include <cstring>

#include "base/mapped_file.h"
#include "base/math.h"
#include "runtime/weights/device_weights.h"

namespace oarlock {
namespace {

// Lets go of a file's pages as it goes, so that a weight is never resident twice.
// Most of the time goes in faults on both sides, which threads take side by side.
void copy_out(const Tensor& source, std::byte* target, Parallel& parallel) {
  constexpr size_t kPiece = size_t{8} << 20;
  constexpr size_t kTile = size_t{256} << 10;
  const MappedFile* file = source.buffer->mapped_file();
  if (file) file->check_unchanged();
  const size_t bytes = source.layout.bytes();
  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t size = std::min(kPiece, bytes - done);
    parallel.for_each(static_cast<int64_t>((size + kTile - 1) / kTile), [&](int64_t tile, int) {
      const size_t at = done + tile * kTile;
      std::memcpy(target + at, source.data() + at, std::min(kTile, bytes - at));
    });
    if (file) file->evict(source.offset + done, size);
  }
}

}  // namespace

WeightStore::WeightStore(std::span<const Global> globals,
                         std::span<const std::shared_ptr<Device>> devices)
    : uploads_(globals.size()) {
  int64_t total = 0;
  for (const Global& global : globals) {
    tensors_.push_back({global.layout, {}, static_cast<size_t>(total)});
    if (spaces_.emplace_back(devices[global.device]->space())) continue;
    const auto bytes = static_cast<int64_t>(global.layout.bytes());
    total = saturating_add(total, round_up(bytes, kBufferAlignment));
  }
  block_bytes_ = total;
}

void WeightStore::store(int32_t index, const Tensor& tensor, Parallel& parallel) {
  if (spaces_[index]) return adopt(index, tensor);
  if (tensor.dtype() == DType::kString) return adopt(index, tensor.clone());
  Tensor& stored = tensors_[index];
  OARLOCK_ASSERT(tensor.dtype() == stored.dtype() && tensor.shape() == stored.shape());
  if (block_bytes_ == 0) {
    stored = {stored.layout, HostAllocator().allocate(stored.layout.bytes()), 0};
  } else {
    if (!block_) block_ = HostAllocator().allocate(block_bytes_);
    stored.buffer = block_;
  }
  copy_out(tensor, stored.data(), parallel);
}

void WeightStore::adopt(int32_t index, const Tensor& tensor) {
  Tensor& stored = tensors_[index];
  OARLOCK_ASSERT(tensor.dtype() == stored.dtype() && tensor.shape() == stored.shape());
  if (!spaces_[index]) {
    stored = tensor;
    return;
  }
  const MappedFile* file = tensor.buffer->mapped_file();
  if (file) file->check_unchanged();
  uploads_[index] = upload_once({tensor.data(), tensor.layout.bytes()}, *spaces_[index]);
  stored = {stored.layout, *uploads_[index], 0};
  if (file) file->evict(tensor.offset, tensor.layout.bytes());
}

void WeightStore::inherit(const WeightStore& earlier, std::span<const int32_t> stale) {
  tensors_ = earlier.tensors_;
  uploads_ = earlier.uploads_;
  for (const int32_t index : stale) tensors_[index].buffer = {};
  // A block for each update would be held whole by the last global in it that stays the same.
  block_bytes_ = 0;
}

size_t WeightStore::bytes() const {
  size_t total = 0;
  for (const Tensor& tensor : tensors_) total += tensor.layout.bytes();
  return total;
}

Tensor load_constant(const Tensor& constant, Allocator& allocator, Parallel& parallel) {
  if (!constant.buffer->is_borrowed()) return constant;
  Tensor copy{constant.layout, allocator.allocate(constant.layout.bytes()), 0};
  copy_out(constant, copy.data(), parallel);
  return copy;
}

}  // namespace oarlock
