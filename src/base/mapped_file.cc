#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace oarlock {
namespace {

int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

}  // namespace

MappedFile::MappedFile(std::string path) : path_(std::move(path)) {
  const auto cannot_open = [&](const std::string& reason) {
    fail(ErrorKind::kModel, "cannot open '{}': {}", path_, reason);
  };
  // O_NONBLOCK keeps a named pipe from hanging the open.
  const Descriptor file{open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) {
    cannot_open(std::generic_category().message(errno));
  }
  if (S_ISDIR(status.st_mode)) cannot_open("it is a folder; name the file inside it");
  if (!S_ISREG(status.st_mode)) cannot_open("it is not a regular file");
  size_ = static_cast<size_t>(status.st_size);
  device_ = status.st_dev;
  inode_ = status.st_ino;
  modified_ns_ = modified_ns(status);
  char resolved[PATH_MAX];
  resolved_path_ = realpath(path_.c_str(), resolved) ? resolved : path_;
  if (size_ == 0) return;
  void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (mapping == MAP_FAILED) cannot_open(std::generic_category().message(errno));
  data_ = static_cast<const std::byte*>(mapping);
}

MappedFile::~MappedFile() {
  if (data_) munmap(const_cast<std::byte*>(data_), size_);
}

void MappedFile::evict(size_t offset, size_t size) const {
  // A fault maps the neighbouring pages too, so the range is widened to take those along.
  constexpr size_t kNeighbourhood = size_t{2} << 20;
  const size_t begin = offset / kNeighbourhood * kNeighbourhood;
  const size_t end =
      std::min(size_, (offset + size) / kNeighbourhood * kNeighbourhood + kNeighbourhood);
  if (begin < end) madvise(const_cast<std::byte*>(data_) + begin, end - begin, MADV_DONTNEED);
}

bool MappedFile::is_in_place() const {
  struct stat status {};
  return stat(path_.c_str(), &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

void MappedFile::check_unchanged() const {
  struct stat status {};
  if (stat(resolved_path_.c_str(), &status) != 0) return;
  if (status.st_dev != device_ || status.st_ino != inode_) return;
  if (static_cast<size_t>(status.st_size) != size_ || modified_ns(status) != modified_ns_) {
    fail(ErrorKind::kModel, "'{}' was overwritten after it was loaded; load the model again",
         path_);
  }
}

}  // namespace oarlock
