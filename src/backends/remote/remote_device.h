// The client's side of a server's device: names for its buffers and kernels, and batches to it.
// The device is thread-safe. Its buffers, kernels and queues keep it alive.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "rpc/client.h"
#include "rpc/device_batch.h"
#include "runtime/device/device.h"

namespace oarlock::remote {

// Longer copies are cut up. It also bounds the memory that a batch takes at each end.
constexpr size_t kBytesPerBatch = size_t{32} << 20;

// A batch with the host's side of its copies.
class Shipment {
 public:
  rpc::device::Batch batch;

  // These take as much as there is room for, and say how much that was.
  size_t add_write(BufferSlice target, std::span<const std::byte> source);
  size_t add_read(BufferSlice source, std::span<std::byte> target);
  void add_run(rpc::device::Id kernel);

  bool is_full() const { return bytes_ == kBytesPerBatch; }
  bool has_reads() const { return !targets_.empty(); }
  size_t bytes() const { return bytes_; }

  // A copy of all that is to be written, so that its sources may change.
  Value gather() const;
  // Copies what was read to its targets, and gives the seconds that the kernels took.
  double scatter(const Value& reply) const;

 private:
  std::vector<std::span<const std::byte>> sources_;
  std::vector<std::span<std::byte>> targets_;
  size_t bytes_ = 0;
};

class RemoteDevice final : public Device,
                           public Allocator,
                           public MemorySpace,
                           public std::enable_shared_from_this<RemoteDevice> {
 public:
  RemoteDevice(std::shared_ptr<rpc::Client> client, const std::string& device);

  std::string_view name() const override { return name_; }
  std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) const override;
  std::unique_ptr<Queue> create_queue(int threads) override;
  Allocator& allocator() override { return *this; }
  MemorySpace* space() override { return this; }

  Ref<Buffer> allocate(size_t size) override;
  void trim() override;
  size_t bytes_held() const override { return bytes_held_.load(std::memory_order_relaxed); }

  void write(Buffer& target, size_t offset, std::span<const std::byte> bytes) override;
  void read(const Buffer& source, size_t offset, std::span<std::byte> bytes) override;
  Ref<Buffer> upload_constant(std::span<const std::byte> bytes) override;

  rpc::device::Id new_id() const { return next_id_.fetch_add(1, std::memory_order_relaxed); }
  // The server hears of it with the next batch, or at once if much memory is waiting to go.
  void release(rpc::device::Id id, size_t bytes) const noexcept;

  // As Client::post. Batches take effect in the order in which they are sent.
  int64_t post(Shipment& shipment, rpc::Client::Done done) const;
  rpc::Client& client() const { return *client_; }

 private:
  Value::List arguments_for(Shipment& shipment) const;
  void call(Shipment& shipment) const;

  const std::shared_ptr<rpc::Client> client_;
  const std::string name_;
  const Value handle_;

  mutable std::atomic<rpc::device::Id> next_id_{1};
  mutable std::atomic<size_t> bytes_held_{0};
  mutable ForkSafeMutex mutex_;
  mutable std::vector<rpc::device::Id> released_;
  mutable size_t bytes_released_ = 0;
};

// Remembers what the server has been told, so that only changes travel.
class RemoteKernel final : public Kernel {
 public:
  RemoteKernel(std::shared_ptr<const RemoteDevice> device, const Operation& op)
      : device_(std::move(device)), op_(op), id_(device_->new_id()) {}
  ~RemoteKernel() override;
  RemoteKernel(const RemoteKernel&) = delete;
  RemoteKernel& operator=(const RemoteKernel&) = delete;

  std::string_view backend() const override { return "remote"; }
  std::string_view name() const override { return op_.primitive->name; }
  KernelPlan prepare(const KernelShapes& shapes) override;
  void run(const KernelArgs& args) override;

  // The shipment must then be sent.
  void add_to(Shipment& shipment, const Dispatch& dispatch);

 private:
  const std::shared_ptr<const RemoteDevice> device_;
  const Operation& op_;
  const rpc::device::Id id_;
  bool is_defined_ = false;
  bool has_new_shapes_ = true;
  std::vector<rpc::device::Place> operands_;
};

}  // namespace oarlock::remote
