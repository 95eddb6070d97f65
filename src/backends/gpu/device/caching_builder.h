// Builds each source once: it looks in memory, then on disk, and only then asks the compiler.
#pragma once

#include <mutex>
#include <unordered_map>

#include "backends/gpu/device/binary_cache.h"
#include "backends/gpu/device/driver.h"
#include "backends/gpu/device/lifetime.h"

namespace oarlock::gpu {

// Functions last as long as it does, so work in flight and graphs need not hold on to them.
class CachingBuilder final : public Builder {
 public:
  CachingBuilder(Driver& driver, const Lifetime& lifetime, std::string device)
      : driver_(driver),
        lifetime_(lifetime),
        device_(std::move(device)),
        disk_(BinaryCache::from_environment()) {}

  const Capabilities& capabilities() const override { return driver_.info().capabilities; }
  std::shared_ptr<const Function> build(const std::string& source) override;

  // How many sources have gone to the compiler.
  int64_t compilations() const { return compilations_; }

 private:
  struct Entry {
    std::mutex building;
    std::shared_ptr<const Function> function;
  };

  Driver& driver_;
  const Lifetime& lifetime_;
  const std::string device_;
  BinaryCache disk_;
  std::atomic<int64_t> compilations_{0};
  std::mutex mutex_;
  std::unordered_map<Digest, Entry, DigestHash> entries_;
};

}  // namespace oarlock::gpu
