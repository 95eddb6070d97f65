#include "backends/gpu/device/caching_builder.h"

#include "base/error.h"

namespace oarlock::gpu {

std::shared_ptr<const Function> CachingBuilder::build(const std::string& source) {
  lifetime_.require_alive(device_);
  const Digest key = Hasher().add(driver_.info().binary_key).add(source).finish();
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[key];
  lock.unlock();

  const std::lock_guard building(entry.building);
  if (entry.function) return entry.function;
  try {
    if (const std::optional<std::string> binary = disk_.find(key))
      entry.function = driver_.load(*binary);
    if (entry.function) return entry.function;
    ++compilations_;
    const Built built = driver_.compile(source);
    disk_.store(key, built.binary);
    return entry.function = built.function;
  } catch (const Error& error) {
    throw error.within(fmt::format("cannot build a kernel for {}", device_));
  }
}

}  // namespace oarlock::gpu
