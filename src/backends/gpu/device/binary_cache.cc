#include "backends/gpu/device/binary_cache.h"

#include <algorithm>
#include <fstream>
#include <vector>

#include "backends/gpu/device/environment.h"
#include "base/atomic_file.h"
#include "base/error.h"

namespace oarlock::gpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDefaultLimit = size_t{256} << 20;
constexpr std::string_view kExtension = ".kernel";

// An entry is this digest, and then the binary. It covers the key too, so that a file under another
// entry's name is a miss.
Digest checksum(const Digest& key, const std::string& binary) {
  return Hasher().add(key).add(digest_of(std::as_bytes(std::span(binary)))).finish();
}

fs::path cache_root() {
  if (fs::path root = environment_variable("OARLOCK_CACHE"); !root.empty()) return root;
  if (const fs::path all = environment_variable("XDG_CACHE_HOME"); !all.empty())
    return all / "oarlock";
  const fs::path home = environment_variable("HOME");
  return home.empty() ? home : home / ".cache" / "oarlock";
}

}  // namespace

BinaryCache BinaryCache::from_environment() {
  const size_t limit = size_from_environment("OARLOCK_KERNEL_CACHE_LIMIT", kDefaultLimit);
  const fs::path root = cache_root();
  return {root / "kernels", root.empty() ? 0 : limit};
}

fs::path BinaryCache::path_of(const Digest& key) const {
  return folder_ / fmt::format("{:016x}{:016x}{}", key.high, key.low, kExtension);
}

std::optional<std::string> BinaryCache::find(const Digest& key) const {
  const fs::path path = path_of(key);
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size <= sizeof(Digest) || size > limit_) return std::nullopt;
  Digest stored;
  std::string binary(size - sizeof(Digest), '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&stored), sizeof(stored));
  file.read(binary.data(), std::ssize(binary));
  if (!file || stored != checksum(key, binary)) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return binary;
}

void BinaryCache::store(const Digest& key, const std::string& binary) {
  const size_t size = sizeof(Digest) + binary.size();
  if (binary.empty() || size > limit_) return;
  try {
    // Entries are code, so others may not write here.
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    const Digest sum = checksum(key, binary);
    AtomicFile file(path_of(key));
    file.append(std::as_bytes(std::span(&sum, 1)));
    file.append(binary);
    file.commit();
    if ((bytes_until_eviction_ -= static_cast<int64_t>(size)) >= 0) return;
    bytes_until_eviction_ = static_cast<int64_t>(limit_ / 8);
    evict();
  } catch (const std::runtime_error&) {
    return;  // The next process builds it again.
  }
}

// Leaves an eighth free, so that the folder need not be listed at every store.
void BinaryCache::evict() const {
  struct Entry {
    fs::file_time_type used;
    uintmax_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  uintmax_t total = 0;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    if (file.path().extension() != kExtension) continue;
    const uintmax_t size = file.file_size(error);
    if (error) continue;
    entries.push_back({file.last_write_time(error), size, file.path()});
    total += size;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= limit_ - limit_ / 8) break;
    fs::remove(entry.path, error);
    total -= entry.size;
  }
}

}  // namespace oarlock::gpu
