#include "backends/remote/remote_device.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "backends/remote/remote.h"
#include "backends/remote/remote_queue.h"
#include "program/format/operation.h"
#include "rpc/upload.h"

namespace oarlock::remote {
namespace {

using namespace rpc::device;

// Below this, asking the store about a constant takes longer than sending it.
constexpr size_t kLeastStoredBytes = 4096;
constexpr size_t kMostBytesReleased = size_t{1} << 20;
constexpr size_t kLargestBuffer = size_t{1} << 56;

class RemoteBuffer final : public Buffer {
 public:
  RemoteBuffer(std::shared_ptr<RemoteDevice> device, size_t size)
      : Buffer(*device, size), id(device->new_id()), device_(std::move(device)) {}
  ~RemoteBuffer() override { device_->release(id, size()); }

  const Id id;

 private:
  const std::shared_ptr<RemoteDevice> device_;
};

Place place_of(const BufferSlice& slice) {
  const auto* buffer = dynamic_cast<const RemoteBuffer*>(slice.buffer);
  OARLOCK_ASSERT(buffer != nullptr);
  return {buffer->id, buffer->size(), slice.offset};
}

Value to_value(const Ref<Buffer>& buffer) {
  return rpc::Bytes::wrap({buffer->host(), buffer->size()}, buffer);
}

void ignore_reply(const Value&, const std::optional<Error>&) {}

}  // namespace

size_t Shipment::add_write(BufferSlice target, std::span<const std::byte> source) {
  const size_t count = std::min(source.size(), kBytesPerBatch - bytes_);
  batch.actions.emplace_back(Write{place_of(target), count});
  sources_.push_back(source.first(count));
  bytes_ += count;
  return count;
}

size_t Shipment::add_read(BufferSlice source, std::span<std::byte> target) {
  const size_t count = std::min(target.size(), kBytesPerBatch - bytes_);
  batch.actions.emplace_back(Read{place_of(source), count});
  targets_.push_back(target.first(count));
  bytes_ += count;
  return count;
}

void Shipment::add_run(Id kernel) {
  if (batch.actions.empty() || !std::holds_alternative<Run>(batch.actions.back())) {
    batch.actions.emplace_back(Run{});
  }
  std::get<Run>(batch.actions.back()).kernels.push_back(kernel);
}

Value Shipment::gather() const {
  size_t size = 0;
  for (const auto source : sources_) size += source.size();
  const Ref<Buffer> data = Buffer::allocate(size);
  std::byte* end = data->host();
  for (const auto source : sources_) end = std::ranges::copy(source, end).out;
  return rpc::Bytes::wrap({data->host(), size}, data);
}

double Shipment::scatter(const Value& reply) const {
  size_t size = 0;
  for (const auto target : targets_) size += target.size();
  const Value::List& parts = reply.as_list();
  if (parts.size() != 2 || rpc::Bytes::of(parts[1]).view.size() != size) {
    fail(ErrorKind::kRpc, "the server sent other data than was asked for");
  }
  const std::byte* next = rpc::Bytes::of(parts[1]).view.data();
  for (const auto target : targets_) {
    std::copy_n(next, target.size(), target.data());
    next += target.size();
  }
  return parts[0].as_double();
}

RemoteDevice::RemoteDevice(std::shared_ptr<rpc::Client> client, const std::string& device)
    : client_(std::move(client)),
      name_(DeviceName{client_->address(), device}.text()),
      handle_(client_->call(std::string(kOpenFunction), {device})) {}

std::unique_ptr<Kernel> RemoteDevice::create_kernel(const KernelRequest& request) const {
  return std::make_unique<RemoteKernel>(shared_from_this(), request.op);
}

std::unique_ptr<Queue> RemoteDevice::create_queue(int) {
  return create_remote_queue(shared_from_this());
}

Ref<Buffer> RemoteDevice::allocate(size_t size) {
  if (size > kLargestBuffer) fail_to_allocate(size);
  Ref<Buffer> buffer(new RemoteBuffer(shared_from_this(), size));
  bytes_held_.fetch_add(size, std::memory_order_relaxed);
  return buffer;
}

void RemoteDevice::trim() {
  Shipment shipment;
  shipment.batch.trims = true;
  try {
    call(shipment);
  } catch (const Error& error) {  // A connection that has gone holds no memory.
    if (error.kind() != ErrorKind::kRpc) throw;
  }
}

void RemoteDevice::write(Buffer& target, size_t offset, std::span<const std::byte> bytes) {
  for (size_t done = 0; done < bytes.size();) {
    Shipment shipment;
    done += shipment.add_write({&target, offset + done}, bytes.subspan(done));
    call(shipment);
  }
}

void RemoteDevice::read(const Buffer& source, size_t offset, std::span<std::byte> bytes) {
  for (size_t done = 0; done < bytes.size();) {
    Shipment shipment;
    done += shipment.add_read({const_cast<Buffer*>(&source), offset + done}, bytes.subspan(done));
    call(shipment);
  }
}

Ref<Buffer> RemoteDevice::upload_constant(std::span<const std::byte> bytes) {
  if (bytes.size() < kLeastStoredBytes) return MemorySpace::upload_constant(bytes);
  const std::string file = "constant";
  Ref<Buffer> buffer = allocate(bytes.size());
  rpc::Uploader uploader(client_, {});
  uploader.add(file, Buffer::borrow(bytes.data(), bytes.size()));
  client_->call(std::string(kConstantFunction),
                {handle_, place_of({buffer.get()}).buffer, uploader.folder(), file});
  return buffer;
}

void RemoteDevice::release(Id id, size_t bytes) const noexcept try {
  bytes_held_.fetch_sub(bytes, std::memory_order_relaxed);
  {
    const std::lock_guard lock(mutex_);
    released_.push_back(id);
    bytes_released_ += bytes;
    if (bytes_released_ < kMostBytesReleased) return;
  }
  Shipment shipment;
  post(shipment, ignore_reply);
} catch (...) {  // NOLINT(bugprone-empty-catch): it then goes with the connection.
}

Value::List RemoteDevice::arguments_for(Shipment& shipment) const {
  {
    const std::lock_guard lock(mutex_);
    shipment.batch.freed = std::exchange(released_, {});
    bytes_released_ = 0;
  }
  const auto batch = std::make_shared<const std::string>(encode_batch(shipment.batch));
  return {handle_, to_value(Buffer::borrow(batch->data(), batch->size(), batch)),
          shipment.gather()};
}

int64_t RemoteDevice::post(Shipment& shipment, rpc::Client::Done done) const {
  return client_->post(std::string(kExecuteFunction), arguments_for(shipment), std::move(done));
}

void RemoteDevice::call(Shipment& shipment) const {
  shipment.scatter(client_->call(std::string(kExecuteFunction), arguments_for(shipment)));
}

RemoteKernel::~RemoteKernel() {
  if (is_defined_) device_->release(id_, 0);
}

KernelPlan RemoteKernel::prepare(const KernelShapes&) {
  has_new_shapes_ = true;
  return {};
}

void RemoteKernel::run(const KernelArgs&) {
  fail(ErrorKind::kInternal, "a remote kernel must be submitted to a queue");
}

void RemoteKernel::add_to(Shipment& shipment, const Dispatch& dispatch) {
  KernelUpdate update{.kernel = id_};
  if (!is_defined_) {
    const Indices& sources = dispatch.step->sources;
    const bool has_node = !sources.empty() && sources[0] >= 0;
    update.definition = {format::encode_operation(op_),
                         has_node ? (*dispatch.source_names)[sources[0]] : std::string()};
  }
  if (has_new_shapes_) {
    const KernelShapes& shapes = dispatch.shapes;
    update.shapes = {{shapes.inputs.begin(), shapes.inputs.end()},
                     {shapes.outputs.begin(), shapes.outputs.end()},
                     {shapes.dims.begin(), shapes.dims.end()}};
  }
  operands_.resize(dispatch.inputs.size() + dispatch.outputs.size());
  auto known = operands_.begin();
  bool has_moved = false;
  for (const auto slices : {dispatch.inputs, dispatch.outputs}) {
    for (const BufferSlice& slice : slices) {
      OARLOCK_ASSERT(slice.buffer->space() == device_.get());
      // The offset of an empty view may be anything.
      const Place place = place_of({slice.buffer, std::min(slice.offset, slice.buffer->size())});
      has_moved |= std::exchange(*known++, place) != place;
    }
  }
  if (has_moved) update.operands = operands_;
  if (update.shapes || update.operands) shipment.batch.updates.push_back(std::move(update));
  shipment.add_run(id_);
  is_defined_ = true;
  has_new_shapes_ = false;
}

}  // namespace oarlock::remote
