// A device with memory that the host cannot address, which counts what is asked of it.
//
// It is as lazy as the contract of a queue allows: nothing runs until the host waits for a download
// or a drain, and that completes later, on another thread.
#pragma once

#include <atomic>

#include "api/devices.h"
#include "tests/runtime/test_pools.h"

namespace oarlock::testing {

class MockDevice final : public Device,
                         public MemorySpace,
                         public Allocator,
                         public std::enable_shared_from_this<MockDevice> {
 public:
  struct Counts {
    int uploads = 0;
    int downloads = 0;
    int waits = 0;     // Round trips, were it remote.
    int blocking = 0;  // Calls of MemorySpace::read and write.
    friend bool operator==(const Counts&, const Counts&) = default;
  };

  explicit MockDevice(std::string name) : name_(std::move(name)) {}

  // Since the last call.
  Counts take_counts();

  std::atomic<size_t> capacity{~size_t{0}};
  std::atomic<int> submissions{0};
  std::atomic<int> unfinished{0};  // Kernels and copies that are still in a queue.

  std::string_view name() const override { return name_; }
  std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) const override;
  std::unique_ptr<Queue> create_queue(int threads) override;
  Allocator& allocator() override { return *this; }
  MemorySpace* space() override { return this; }

  Ref<Buffer> allocate(size_t size) override;
  void write(Buffer& target, size_t offset, std::span<const std::byte> bytes) override;
  void read(const Buffer& source, size_t offset, std::span<std::byte> bytes) override;
  void trim() override {}
  size_t bytes_held() const override { return held_; }

 private:
  class Memory;
  class LazyQueue;

  const std::string name_;
  std::atomic<size_t> held_{0};
  std::atomic<int> uploads_{0}, downloads_{0}, waits_{0}, blocking_{0};
  ShufflingPool stream_{1, 1};
};

std::ostream& operator<<(std::ostream& out, const MockDevice::Counts& counts);

}  // namespace oarlock::testing
