// The devices of one back end. Its driver is loaded at the first call. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/device/device.h"

namespace oarlock::gpu {

class Driver;
class GpuDevice;

struct FoundDevice {
  std::string description;  // "NVIDIA H100 PCIe, 79.1 GiB"
  std::function<std::unique_ptr<Driver>()> open;
};

// Never destroyed, and neither are its devices, so buffers may be released at any time.
class Platform {
 public:
  // `find` throws a device error to say why there are none.
  Platform(std::string name, std::vector<FoundDevice> (*find)())
      : name_(std::move(name)), find_(find) {}

  // Of devices 0, 1 and so on.
  std::vector<std::string> descriptions();
  // Why there is no device beyond those.
  std::string absence();

  // The same object every time. An absent device is a device error.
  GpuDevice& open(size_t index);
  // The same, for those who do not care what kind it is.
  std::shared_ptr<Device> share(size_t index);

 private:
  bool is_inherited();
  std::unique_lock<std::mutex> search();

  const std::string name_;
  std::vector<FoundDevice> (*const find_)();
  std::atomic<int64_t> loaded_in_generation_{-1};
  std::mutex mutex_;
  std::atomic<bool> has_searched_{false};
  std::vector<FoundDevice> found_;
  std::vector<GpuDevice*> opened_;
  std::string absence_;
};

// "79.1 GiB"
std::string memory_text(size_t bytes);

}  // namespace oarlock::gpu
