// Built kernels on disk, one file each. Any number of threads and processes may share a folder.
// Nothing here fails: a folder that is absent, full or read-only, or a damaged entry, is a miss.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

#include "base/hash.h"

namespace oarlock::gpu {

class BinaryCache {
 public:
  // Beyond `limit` bytes the entries that were used longest ago go. 0 turns it off.
  BinaryCache(std::filesystem::path folder, size_t limit)
      : folder_(std::move(folder)), limit_(limit) {}
  // Where and how large the environment says.
  static BinaryCache from_environment();

  std::optional<std::string> find(const Digest& key) const;
  void store(const Digest& key, const std::string& binary);

 private:
  std::filesystem::path path_of(const Digest& key) const;
  void evict() const;

  const std::filesystem::path folder_;
  const size_t limit_;
  std::atomic<int64_t> bytes_until_eviction_{0};
};

}  // namespace oarlock::gpu
