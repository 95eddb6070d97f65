#include "runtime/weights/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/paths.h"
#include "runtime/weights/cache_format.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kShardPrefix = "params_shard_";
constexpr std::string_view kShardSuffix = ".bin";
// These describe the same shards, with what was narrowed as bfloat16.
constexpr const char* kBf16ManifestName = "tensor-cache-b16.json";
constexpr const char* kOldBf16ManifestName = "ndarray-cache-b16.json";

// The shard's name that the text starts with, or nothing.
std::string_view leading_shard_name(std::string_view text) {
  if (!text.starts_with(kShardPrefix)) return {};
  const size_t end = text.find_first_not_of("0123456789", kShardPrefix.size());
  if (end == std::string_view::npos || end == kShardPrefix.size()) return {};
  return text.substr(end).starts_with(kShardSuffix) ? text.substr(0, end + kShardSuffix.size())
                                                    : "";
}

}  // namespace

CacheFolder::CacheFolder(const std::string& path) : path_(path) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (!error) lock_ = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) {
    fail(ErrorKind::kInput, "cannot write a weight cache in the folder '{}': {}", path,
         error ? error.message() : std::generic_category().message(errno));
  }
  // A file system that has no locks still serves one writer at a time.
  while (flock(lock_, LOCK_EX) != 0 && errno == EINTR) {
  }
  try {
    old_shards_ = remove_unused_shards();
  } catch (...) {
    close(lock_);
    const Error failure = current_error();
    throw failure.kind() == ErrorKind::kModel ? Error(ErrorKind::kInput, failure.what()) : failure;
  }
}

CacheFolder::~CacheFolder() {
  try {
    remove_unused_shards();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next writer removes them.
  }
  flock(lock_, LOCK_UN);  // A forked child may hold the descriptor too.
  close(lock_);
}

bool CacheFolder::has(std::string_view name) const {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path_ / name, absent));
}

void CacheFolder::remove(const char* name) const noexcept { unlinkat(lock_, name, 0); }

void CacheFolder::write(std::string_view name, std::string_view text) const {
  // Through a link this would write into another cache, whose shards are not ours.
  std::error_code absent;
  if (fs::is_symlink(path_ / name, absent)) {
    fail(ErrorKind::kInput, "cannot write {}: it is a link; save the weights in another folder",
         path_of(name));
  }
  AtomicFile file(path_of(name));
  file.append(text);
  file.commit();
}

// Searching the text rather than parsing it spares the shards of a damaged manifest too.
std::set<std::string> CacheFolder::names_mentioned(const std::vector<std::string>& files) const {
  std::set<std::string> names;
  for (const std::string& name : files) {
    if (!name.ends_with(".json")) continue;
    std::error_code error;
    // One that is there and cannot be examined may be a manifest. Opening it says what is wrong.
    const fs::file_status status = fs::status(path_ / name, error);
    if (fs::status_known(status) && !fs::is_regular_file(status)) continue;
    const MappedFile file(path_of(name));
    const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()),
                                file.bytes().size());
    for (size_t at = text.find(kShardPrefix); at != std::string_view::npos;
         at = text.find(kShardPrefix, at + 1)) {
      names.emplace(leading_shard_name(text.substr(at)));
    }
  }
  return names;
}

std::set<std::string> CacheFolder::remove_unused_shards() const {
  const std::vector<std::string> files = names_in_folder(path_, ErrorKind::kInput);
  std::set<std::string> used = names_mentioned(files);
  for (const std::string& name : files) {
    if (leading_shard_name(name) == name && !used.contains(name)) remove(name.c_str());
  }
  return used;
}

std::string CacheFolder::new_shard_name() {
  while (true) {
    std::string name = fmt::format("{}{}{}", kShardPrefix, next_number_++, kShardSuffix);
    if (!has(name) && !old_shards_.contains(name)) return name;
  }
}

void CacheFolder::publish(std::string_view manifest, std::string_view bf16_manifest) {
  const bool serves_old_readers = has(kOldManifestName);
  write(kManifestName, manifest);
  // The cache is the new one now. Each other manifest describes the old one, whole, until it is
  // replaced; one that cannot be replaced goes, rather than give old weights.
  const auto follow = [&](const char* name, std::string_view text) {
    if (text.empty()) return remove(name);
    try {
      write(name, text);
    } catch (...) {
      remove(name);
    }
  };
  follow(kOldManifestName.data(), serves_old_readers ? manifest : "");
  follow(kBf16ManifestName, bf16_manifest);
  follow(kOldBf16ManifestName, serves_old_readers ? bf16_manifest : "");
}

}  // namespace oarlock
