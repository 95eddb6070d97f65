#include "backends/gpu/device/gpu_device.h"

#include <bit>

#include "backends/gpu/device/environment.h"
#include "backends/gpu/kernels/kernels.h"
#include "program/primitives/placement.h"

namespace oarlock::gpu {
namespace {

class ForeignBuffer final : public DeviceBuffer {
 public:
  ForeignBuffer(MemorySpace& space, size_t size, Handle address, std::shared_ptr<const void> owner)
      : DeviceBuffer(space, size, {address}), owner_(std::move(owner)) {}

  bool is_borrowed() const override { return true; }

 private:
  std::shared_ptr<const void> owner_;
};

}  // namespace

GpuDevice::GpuDevice(std::string name, std::unique_ptr<Driver> driver)
    : name_(std::move(name)),
      driver_(std::move(driver)),
      builder_(*driver_, lifetime_, name_),
      staging_(*driver_, lifetime_, *this, MemoryKind::kStaging, kLargestBlock, nullptr),
      // Some OpenCL drivers would hand out more than they have, and fail much later.
      memory_(*driver_, lifetime_, *this, MemoryKind::kDevice,
              std::min(driver_->info().memory_bytes,
                       size_from_environment(kMemoryLimitVariable, kLargestBlock)),
              [this] { reclaim(); }),
      copies_(*driver_, *this, staging_) {
  memory_.trim_along(staging_);
}

std::unique_ptr<Kernel> GpuDevice::create_kernel(const KernelRequest& request) const {
  lifetime_.require_alive(name_);
  if (request.op.primitive == &prim::kDeviceCopy)
    return create_copy_kernel(backend_name(builder_.capabilities().dialect));
  if (std::unique_ptr<Kernel> kernel = gpu::create_kernel(request, builder_)) return kernel;
  fail(ErrorKind::kDevice, "{} has no kernel for {}", name_, request.op.primitive->name);
}

std::unique_ptr<Queue> GpuDevice::create_queue(int /*threads*/) {
  return std::make_unique<GpuQueue>(*this);
}

void GpuDevice::write(Buffer& target, size_t offset, std::span<const std::byte> bytes) {
  const Ref<Buffer> source = Buffer::borrow(bytes.data(), bytes.size());
  copy_now({{source.get(), 0}, {&target, offset}, bytes.size()});
}

void GpuDevice::read(const Buffer& source, size_t offset, std::span<std::byte> bytes) {
  const Ref<Buffer> target = Buffer::borrow(bytes.data(), bytes.size());
  copy_now({{const_cast<Buffer*>(&source), offset}, {target.get(), 0}, bytes.size()});
}

Ref<Buffer> GpuDevice::upload_constant(std::span<const std::byte> bytes) {
  Ref<Buffer> buffer = memory_.allocate_exactly(bytes.size());
  write(*buffer, 0, bytes);
  return buffer;
}

void* GpuDevice::address_of(const Buffer& buffer) const {
  OARLOCK_ASSERT(dlpack_device() && buffer.space() == this);
  return std::bit_cast<void*>(allocation_of(buffer).handle);
}

Ref<Buffer> GpuDevice::borrow(void* address, size_t size, std::shared_ptr<const void> owner) {
  OARLOCK_ASSERT(dlpack_device());
  lifetime_.require_alive(name_);
  const auto handle = std::bit_cast<Handle>(address);
  driver_->adopt(handle, size);
  return Ref<Buffer>(new ForeignBuffer(*this, size, handle, std::move(owner)));
}

void GpuDevice::copy_now(const Transfer& transfer) {
  lifetime_.require_alive(name_);
  const std::lock_guard lock(copying_);
  const Lane lane = lane_of(transfer);
  copies_.complete([&] {
    for (size_t done = 0; done < transfer.bytes; done += copies_.copy(transfer, done)) {
      copies_.collect();
      while (!copies_.has_room(lane)) copies_.wait(lane);
    }
  });
}

void GpuDevice::add_queue(GpuQueue& queue) {
  const std::lock_guard lock(queues_mutex_);
  queues_.push_back(&queue);
}

void GpuDevice::remove_queue(GpuQueue& queue) {
  const std::lock_guard lock(queues_mutex_);
  std::erase(queues_, &queue);
}

void GpuDevice::reclaim() {
  const std::lock_guard lock(queues_mutex_);
  for (GpuQueue* queue : queues_) queue->release_buffers();
}

}  // namespace oarlock::gpu
