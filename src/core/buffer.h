// A block of memory on some device. Shared by reference count; its users order their own accesses.
#pragma once

#include <cstddef>
#include <memory>

#include "base/ref.h"

namespace oarlock {

class MappedFile;
class MemorySpace;

// Every allocation starts at a multiple of this. Views and a caller's arrays may not.
constexpr size_t kBufferAlignment = 64;

class Buffer : public RefCounted {
 public:
  // Uninitialised host memory. Failing to get it is a device error.
  static Ref<Buffer> allocate(size_t size);
  // Host memory that belongs to someone else. `owner`, if any, is held while the buffer lives.
  static Ref<Buffer> borrow(const void* data, size_t size, std::shared_ptr<const void> owner = {});
  // A whole mapped file.
  static Ref<Buffer> map(std::shared_ptr<const MappedFile> file);

  // Null for memory that the host cannot address: its back end has a subclass with a handle.
  std::byte* host() const { return host_; }
  size_t size() const { return size_; }
  // Where it lies. Null for the host.
  MemorySpace* space() const { return space_; }

  // Whether the memory may change or vanish behind Oarlock's back, so that a result must not
  // alias it.
  virtual bool is_borrowed() const { return false; }
  virtual const MappedFile* mapped_file() const { return nullptr; }

 protected:
  Buffer(std::byte* host, size_t size) : host_(host), size_(size) {}
  // The subclass keeps the space alive.
  Buffer(MemorySpace& space, size_t size) : host_(nullptr), size_(size), space_(&space) {}
  void point_at(std::byte* host, size_t size) {
    host_ = host;
    size_ = size;
  }

 private:
  std::byte* host_;
  size_t size_;
  MemorySpace* space_ = nullptr;
};

[[noreturn]] void fail_to_allocate(size_t size);

}  // namespace oarlock
