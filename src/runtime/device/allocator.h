// Memory on a device. Thread-safe. Buffers may outlive their allocator.
#pragma once

#include "core/buffer.h"

namespace oarlock {

class Allocator {
 public:
  virtual ~Allocator() = default;

  // At least `size` bytes, uninitialised. Failing is a device error.
  virtual Ref<Buffer> allocate(size_t size) = 0;
  // Gives what is pooled back to the system.
  virtual void trim() = 0;
  // In use and pooled.
  virtual size_t bytes_held() const = 0;
};

// Host memory, pooled by size class so that a steady state asks the system for nothing. What is
// pooled is bounded, however many different sizes are asked for.
class HostAllocator final : public Allocator {
 public:
  HostAllocator();
  ~HostAllocator() override;

  Ref<Buffer> allocate(size_t size) override;
  void trim() override;
  size_t bytes_held() const override;

 private:
  class Pool;
  class Block;

  std::shared_ptr<Pool> pool_;
};

}  // namespace oarlock
