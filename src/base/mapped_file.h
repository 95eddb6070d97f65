// A file mapped read-only. Immutable, so any thread may use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace oarlock {

class MappedFile {
 public:
  // Throws a model error that names the path.
  explicit MappedFile(std::string path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {data_, size_}; }

  // Takes the pages of a range out of the resident set. They come back if they are read again.
  void evict(size_t offset, size_t size) const;

  // Throws if the file has been written to since it was mapped: reading on would give other
  // contents, or a bus error. Replacing or deleting the file is harmless.
  void check_unchanged() const;
  // Whether its path still leads to this file.
  bool is_in_place() const;

 private:
  std::string path_;
  const std::byte* data_ = nullptr;
  size_t size_ = 0;
  uint64_t device_ = 0;
  uint64_t inode_ = 0;
  int64_t modified_ns_ = 0;
  std::string resolved_path_;
};

}  // namespace oarlock
