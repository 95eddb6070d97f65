// A GPU's Queue. The thread that submits sends the work off itself. Whatever has to wait for the
// device, for a download or because the host is far enough ahead, moves to a thread of the queue's
// own, so no worker blocks and no code runs in a driver's callback.
#pragma once

#include "backends/gpu/launch.h"

namespace oarlock::gpu {

class GpuDevice;

class GpuQueue final : public LaunchQueue {
 public:
  explicit GpuQueue(GpuDevice& device);
  ~GpuQueue() override;

  void submit(const Submission& submission, Worker& worker, Event& done) noexcept override;
  void transfer(std::span<const Transfer> transfers, Event& done) noexcept override;
  void drain(std::span<const Transfer> downloads, Event& done) noexcept override;

  // For a kernel that is being submitted, or for one thread that has the queue to itself.
  void launch(const Launch& launch) override;
  bool multiply(const Product& product) override;
  // For that one thread: waits for all that it has launched, and throws the first failure.
  void finish();

  // Waits for what is in flight, so that its buffers are released. For any thread.
  void release_buffers();

 private:
  struct Job;
  class State;

  void start(Job job) noexcept;
  Ref<Buffer> scratch_for(const Submission& submission);

  GpuDevice& device_;
  std::shared_ptr<State> state_;  // Shared with the queue's thread.
};

// The kernel for prim::kDeviceCopy, which a GpuQueue carries out itself.
std::unique_ptr<Kernel> create_copy_kernel(std::string_view backend);

}  // namespace oarlock::gpu
