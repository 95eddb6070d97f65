#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/error.h"

namespace oarlock {
namespace {

constexpr mode_t kNewFileMode = 0666;

std::string folder_of(const std::string& path) {
  const std::filesystem::path parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::string unused_name_beside(const std::string& path) {
  std::random_device random;
  return fmt::format("{}/.oarlock-{:08x}{:08x}.partial", folder_of(path), random(), random());
}

// A file without a name leaves nothing behind when its writer is killed. Naming it needs /proc.
int open_unnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  if (access("/proc/self/fd", X_OK) == 0)
    return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
#endif
  return -1;
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  std::error_code unresolved;
  target_ = std::filesystem::canonical(path_, unresolved).string();
  if (unresolved) target_ = path_;
  struct stat old = {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode))
    fail(ErrorKind::kInput, "cannot write {}: it is there already, and is not a plain file", path_);

  descriptor_ = open_unnamed(folder_of(target_));
  if (descriptor_ < 0) {
    temporary_ = unused_name_beside(target_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  if (descriptor_ < 0) fail_from_errno();
  if (replaces) fchmod(descriptor_, old.st_mode & ACCESSPERMS);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::fail_from_errno() const {
  fail(ErrorKind::kInput, "cannot write {}: {}", path_, std::generic_category().message(errno));
}

void AtomicFile::append(std::span<const std::byte> bytes) {
  overwrite(size_, bytes);
  size_ += bytes.size();
}

void AtomicFile::overwrite(uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_from_errno();
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void AtomicFile::commit() {
  const std::string folder_path = folder_of(target_);  // Nothing may throw after the renaming.
  if (fsync(descriptor_) != 0) fail_from_errno();
  if (temporary_.empty()) {
    // A link cannot replace a file, so the new one gets a name of its own first.
    std::string name = unused_name_beside(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_from_errno();
    temporary_ = std::move(name);
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_from_errno();
  temporary_.clear();
  // The new contents are in place by now, so a folder that cannot be synced is no failure.
  const int folder = open(folder_path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace oarlock
