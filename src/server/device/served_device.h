// One of this machine's devices, run by a client's VM: the other end of backends/remote.
//
// Nothing that a client sends is trusted. A kernel runs only after its operation has passed its
// shape rule and each operand has been found inside its buffer. For one thread.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/value.h"
#include "rpc/device_batch.h"
#include "runtime/device/device.h"

namespace oarlock::server {

class ServedDevice final : public Object {
 public:
  explicit ServedDevice(const std::string& name);
  ~ServedDevice() override;

  struct Result {
    Ref<Buffer> read;
    double kernel_seconds = 0;
  };
  // Nothing is under way on the device when this returns or throws.
  Result execute(rpc::device::Batch batch, std::span<const std::byte> written,
                 const RunOptions& options);

  // `contents` is on the host, and never changes.
  void add_constant(rpc::device::Id id, Ref<Buffer> contents);

 private:
  struct ServedKernel;
  struct ServedBuffer {
    Ref<Buffer> buffer;
    size_t size = 0;  // As the client knows it.
    bool is_constant = false;
  };

  void free(rpc::device::Id id);
  void apply(rpc::device::KernelUpdate update);
  BufferSlice find(const rpc::device::Place& place, size_t before, size_t after, bool writes);
  void prepare(ServedKernel& kernel);
  void bind(ServedKernel& kernel);
  void run(const rpc::device::Run& run, const RunOptions& options);

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<ThreadPool> pool_;
  const Ref<Team> team_;
  std::unordered_map<rpc::device::Id, ServedBuffer> buffers_;
  std::unordered_map<rpc::device::Id, std::unique_ptr<ServedKernel>> kernels_;
  std::vector<Dispatch> dispatches_;  // A slot for each kernel.
  std::vector<int32_t> free_slots_;
  std::vector<int32_t> order_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace oarlock::server
