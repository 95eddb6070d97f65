#include "backends/gpu/device/platform.h"

#include "backends/gpu/device/gpu_device.h"
#include "runtime/sched/fork.h"

namespace oarlock::gpu {

bool Platform::is_inherited() {
  const int64_t generation = loaded_in_generation_;
  return generation >= 0 && generation != fork_generation();
}

std::unique_lock<std::mutex> Platform::search() {
  if (is_inherited()) fail_in_forked_child(name_);
  if (!has_searched_) loaded_in_generation_ = fork_generation();
  std::unique_lock lock(mutex_);
  if (!has_searched_) {
    try {
      found_ = find_();
      absence_ =
          fmt::format("{} has {} device{}", name_, found_.size(), found_.size() == 1 ? "" : "s");
    } catch (const Error& error) {
      absence_ = error.what();
    }
    opened_.resize(found_.size());
    has_searched_ = true;
  }
  // With no device, a child has nothing to lose.
  if (found_.empty()) loaded_in_generation_ = -1;
  return lock;
}

std::vector<std::string> Platform::descriptions() {
  if (is_inherited()) return {};
  const std::unique_lock lock = search();
  std::vector<std::string> descriptions;
  for (const FoundDevice& device : found_) descriptions.push_back(device.description);
  return descriptions;
}

std::string Platform::absence() {
  try {
    const std::unique_lock lock = search();
    return absence_;
  } catch (const Error& error) {
    return error.what();
  }
}

GpuDevice& Platform::open(size_t index) {
  const std::unique_lock lock = search();
  if (index >= found_.size()) throw Error(ErrorKind::kDevice, absence_);
  if (opened_[index]) return *opened_[index];
  const std::string name = fmt::format("{}:{}", name_, index);
  try {
    opened_[index] = new GpuDevice(name, found_[index].open());
  } catch (const Error& error) {
    throw error.within(fmt::format("cannot open {}", name));
  }
  return *opened_[index];
}

std::shared_ptr<Device> Platform::share(size_t index) {
  return {std::shared_ptr<void>(), &open(index)};
}

std::string memory_text(size_t bytes) {
  return fmt::format("{:.1f} GiB", static_cast<double>(bytes) / (1 << 30));
}

}  // namespace oarlock::gpu
