// A GPU's memory, or its staging memory, pooled by size class. Thread-safe, and outlives its
// buffers.
#pragma once

#include <functional>
#include <mutex>

#include "backends/gpu/device/driver.h"
#include "backends/gpu/device/lifetime.h"
#include "core/growth.h"
#include "runtime/device/size_classes.h"

namespace oarlock::gpu {

constexpr const char* kMemoryLimitVariable = "OARLOCK_GPU_MEMORY_LIMIT";

// Every buffer in a GPU's memory space is one of these.
class DeviceBuffer : public GrowableBuffer {
 public:
  const Allocation& allocation() const { return allocation_; }

 protected:
  DeviceBuffer(MemorySpace& space, size_t size, Allocation allocation)
      : GrowableBuffer(space, size), allocation_(allocation) {}

 private:
  Allocation allocation_;
};

inline const Allocation& allocation_of(const Buffer& buffer) {
  return static_cast<const DeviceBuffer&>(buffer).allocation();
}

class MemoryPool final : public Allocator {
 public:
  // It never holds more than `limit`. `reclaim`, if any, is the last resort before failing: it
  // waits for buffers that only unfinished work is holding on to.
  MemoryPool(Driver& driver, const Lifetime& lifetime, MemorySpace& space, MemoryKind kind,
             size_t limit, std::function<void()> reclaim);
  ~MemoryPool() override;

  Ref<Buffer> allocate(size_t size) override;
  // Not rounded up to a size class: for what is kept long, such as weights.
  Ref<Buffer> allocate_exactly(size_t size);
  void trim() override;
  // Before it is shared: makes trim() empty that pool too.
  void trim_along(MemoryPool& other) { trimmed_along_ = &other; }
  size_t bytes_held() const override;

 private:
  class Block;

  void check_request(size_t size) const;
  Block* take(size_t size_class);
  // Null if there is no room.
  Block* create(size_t size);
  Block* create_or_fail(size_t size);
  void give_back(Block* block) noexcept;
  void shrink_to(size_t pooled, std::unique_lock<std::mutex> lock) noexcept;

  Driver& driver_;
  const Lifetime& lifetime_;
  MemorySpace& space_;
  const MemoryKind kind_;
  const size_t limit_;
  const std::function<void()> reclaim_;
  MemoryPool* trimmed_along_ = nullptr;

  mutable std::mutex mutex_;
  Shelves<Block> shelves_;
  size_t used_ = 0;
};

}  // namespace oarlock::gpu
