// Writes a file so that its path holds the old contents or the new, whole, whenever the process is
// killed or the disk fills. Those who have the old file open or mapped keep it. One thread uses it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace oarlock {

// Failing is an input error that names the path and the cause.
class AtomicFile {
 public:
  // A symbolic link is followed, and a file that is replaced hands on its permissions.
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  // Discards what has not been committed.
  ~AtomicFile();

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  // Over bytes that have been appended.
  void overwrite(uint64_t offset, std::span<const std::byte> bytes);
  uint64_t size() const { return size_; }

  // Puts the contents on the disk, and then under the path.
  void commit();

 private:
  [[noreturn]] void fail_from_errno() const;

  std::string path_;
  std::string target_;     // The path with its links resolved.
  std::string temporary_;  // Empty while the new file has no name.
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace oarlock
