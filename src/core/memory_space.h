// The memory of a device that the host cannot address, as seen from outside a run.
// Thread-safe. A device has one space in a process, so addresses of spaces can be compared.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "core/tensor.h"

namespace oarlock {

// Every call waits until it is done, and failing is a device error.
class MemorySpace {
 public:
  virtual ~MemorySpace() = default;

  // Of its device: "cuda:0".
  virtual std::string_view name() const = 0;

  // At least `size` bytes, uninitialised.
  virtual Ref<Buffer> allocate(size_t size) = 0;
  virtual void write(Buffer& target, size_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(const Buffer& source, size_t offset, std::span<std::byte> bytes) = 0;

  // A buffer with these contents, which nothing will write to. A space may know them already.
  virtual Ref<Buffer> upload_constant(std::span<const std::byte> bytes);

  // As DLPack's DLDevice.
  struct DlpackDevice {
    int32_t type = 0;
    int32_t index = 0;
    friend bool operator==(const DlpackDevice&, const DlpackDevice&) = default;
  };
  // Nothing unless other libraries can share its memory by address. Only then are the next two
  // used.
  virtual std::optional<DlpackDevice> dlpack_device() const { return {}; }
  virtual void* address_of(const Buffer& buffer) const;
  // Another library's memory, once its work on the default stream has ended. The buffer is
  // borrowed, and holds `owner`.
  virtual Ref<Buffer> borrow(void* address, size_t size, std::shared_ptr<const void> owner);
};

// A dense copy that owns its memory, in `space` or, for null, on the host. A tensor that is not on
// the host must be dense.
Tensor copy_to(const Tensor& tensor, MemorySpace* space);

// The tensor itself if it is there already, and otherwise a copy.
inline Tensor move_to(const Tensor& tensor, MemorySpace* space) {
  return tensor.buffer->space() == space ? tensor : copy_to(tensor, space);
}

}  // namespace oarlock
