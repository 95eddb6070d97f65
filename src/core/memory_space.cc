#include "core/memory_space.h"

#include "core/growth.h"

namespace oarlock {

Ref<Buffer> MemorySpace::upload_constant(std::span<const std::byte> bytes) {
  Ref<Buffer> buffer = allocate(bytes.size());
  if (!bytes.empty()) write(*buffer, 0, bytes);
  return buffer;
}

void* MemorySpace::address_of(const Buffer&) const {
  fail(ErrorKind::kDevice, "{} cannot share its memory", name());
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides keep the owner.
Ref<Buffer> MemorySpace::borrow(void*, size_t, std::shared_ptr<const void>) {
  fail(ErrorKind::kDevice, "{} cannot use another library's memory", name());
}

Tensor copy_to(const Tensor& tensor, MemorySpace* space) {
  Tensor on_host = tensor;
  if (MemorySpace* source = tensor.buffer->space()) {
    const size_t size = span_bytes(tensor.layout);
    on_host = {tensor.layout, Buffer::allocate(size), 0};
    if (size > 0) source->read(*tensor.buffer, tensor.offset, {on_host.data(), size});
    if (!tensor.layout.is_dense()) on_host = on_host.clone();
  } else if (!space || !tensor.layout.is_dense()) {
    on_host = tensor.clone();
  }
  if (!space) return on_host;
  if (tensor.dtype() == DType::kString)
    fail(ErrorKind::kInput, "strings stay on the host, and cannot be put on {}", space->name());
  const std::span bytes(on_host.data(), on_host.layout.bytes());
  Tensor copy{Layout::dense(tensor.dtype(), tensor.shape()), space->allocate(bytes.size()), 0};
  if (!bytes.empty()) space->write(*copy.buffer, 0, bytes);
  return copy;
}

}  // namespace oarlock
