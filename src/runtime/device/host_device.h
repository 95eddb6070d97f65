// A device whose kernels run on the threads of the run, in the host's memory.
#pragma once

#include <functional>

#include "runtime/device/device.h"

namespace oarlock {

class HostDevice final : public Device {
 public:
  using Kernels = std::function<std::unique_ptr<Kernel>(const KernelRequest&)>;

  HostDevice(std::string name, Kernels kernels)
      : name_(std::move(name)), kernels_(std::move(kernels)) {}

  std::string_view name() const override { return name_; }
  std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) const override;
  std::unique_ptr<Queue> create_queue(int threads) override;
  Allocator& allocator() override { return allocator_; }

 private:
  const std::string name_;
  const Kernels kernels_;
  HostAllocator allocator_;
};

}  // namespace oarlock
