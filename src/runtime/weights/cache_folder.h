// The files of a weight cache's folder, while one writer has it to itself. One thread uses it.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// It removes only manifests and files named `params_shard_<n>.bin`.
class CacheFolder {
 public:
  // Makes it, waits for its lock, and removes the shards that killed writers left behind.
  explicit CacheFolder(const std::string& path);
  CacheFolder(const CacheFolder&) = delete;
  CacheFolder& operator=(const CacheFolder&) = delete;
  // Removes the old shards if the new ones have been published, and otherwise the new ones.
  ~CacheFolder();

  std::string path_of(std::string_view name) const { return path_ / name; }
  // The first name for a shard that no file has and no manifest mentions.
  std::string new_shard_name();
  // Makes the new shards the cache. `bf16_manifest` is empty if nothing was narrowed.
  void publish(std::string_view manifest, std::string_view bf16_manifest);

 private:
  bool has(std::string_view name) const;
  void remove(const char* name) const noexcept;
  void write(std::string_view name, std::string_view text) const;
  // Of the shards that the JSON files among `files` mention.
  std::set<std::string> names_mentioned(const std::vector<std::string>& files) const;
  // Gives those that are in use. If it cannot tell which they are, it throws and removes none.
  std::set<std::string> remove_unused_shards() const;

  std::filesystem::path path_;
  int lock_ = -1;
  std::set<std::string> old_shards_;
  size_t next_number_ = 0;
};

}  // namespace oarlock
