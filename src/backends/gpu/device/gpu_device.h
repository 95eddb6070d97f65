// A GPU, whichever its driver. It outlives its buffers, kernels and queues: those that a Platform
// opens are never destroyed. Thread-safe.
#pragma once

#include <vector>

#include "backends/gpu/device/caching_builder.h"
#include "backends/gpu/device/memory_pool.h"
#include "backends/gpu/device/pipeline.h"
#include "backends/gpu/device/queue.h"

namespace oarlock::gpu {

class GpuDevice final : public Device, public MemorySpace {
 public:
  GpuDevice(std::string name, std::unique_ptr<Driver> driver);

  std::string_view name() const override { return name_; }
  std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) const override;
  std::unique_ptr<Queue> create_queue(int threads) override;
  MemoryPool& allocator() override { return memory_; }
  MemorySpace* space() override { return this; }

  Ref<Buffer> allocate(size_t size) override { return memory_.allocate(size); }
  void write(Buffer& target, size_t offset, std::span<const std::byte> bytes) override;
  void read(const Buffer& source, size_t offset, std::span<std::byte> bytes) override;
  Ref<Buffer> upload_constant(std::span<const std::byte> bytes) override;
  std::optional<DlpackDevice> dlpack_device() const override {
    return driver_->info().dlpack_device;
  }
  void* address_of(const Buffer& buffer) const override;
  Ref<Buffer> borrow(void* address, size_t size, std::shared_ptr<const void> owner) override;

  Driver& driver() const { return *driver_; }
  const Lifetime& lifetime() const { return lifetime_; }
  CachingBuilder& builder() const { return builder_; }
  Allocator& staging() { return staging_; }

  // When memory runs out, these are asked to let go of finished work.
  void add_queue(GpuQueue& queue);
  void remove_queue(GpuQueue& queue);

 private:
  void copy_now(const Transfer& transfer);
  void reclaim();

  const std::string name_;
  const std::unique_ptr<Driver> driver_;
  const Lifetime lifetime_;
  mutable CachingBuilder builder_;
  MemoryPool staging_;
  MemoryPool memory_;

  std::mutex queues_mutex_;
  std::vector<GpuQueue*> queues_;

  std::mutex copying_;
  Pipeline copies_;  // Those outside a run.
};

}  // namespace oarlock::gpu
