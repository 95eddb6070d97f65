#include "server/worker/blob_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <vector>

#include "rpc/security.h"

namespace oarlock::server {
namespace {

namespace fs = std::filesystem;

// A whole blob is named HASH, and a part HASH.SIZE.RANDOM, with the size that it will have.
constexpr size_t kHashDigits = rpc::Sha256::kHexDigits;
// What a file costs at least, so that their number is bounded too.
constexpr uint64_t kBlockSize = 4096;

[[noreturn]] void fail_from_errno() {
  fail(ErrorKind::kRpc, "the server cannot store an upload: {}", std::strerror(errno));
}

bool is_hash(std::string_view text) {
  return text.size() == kHashDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

rpc::Descriptor open_file(const fs::path& path, int flags) {
  return rpc::Descriptor(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
}

bool try_lock(const rpc::Descriptor& file) {
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0;
}

void link_or_copy(const fs::path& blob, const fs::path& target) {
  fs::create_directories(target.parent_path());
  fs::remove(target);
  if (link(blob.c_str(), target.c_str()) == 0) return;
  if (errno == EMLINK) fail_from_errno();  // Copies for ever more names would fill the disk.
  fs::copy_file(blob, target);             // Some file systems have no hard links.
}

struct Entry {
  fs::path path;
  uint64_t size = 0;
  std::pair<int64_t, int64_t> last_used;
  bool is_linked = false;
};

std::vector<Entry> list_entries(const fs::path& folder) {
  std::vector<Entry> entries;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    struct stat status {};
    if (!is_hash(name.substr(0, kHashDigits)) || lstat(path.c_str(), &status) != 0) continue;
    auto size = static_cast<uint64_t>(status.st_size);
    if (name.size() > kHashDigits)
      std::from_chars(name.data() + kHashDigits + 1, name.data() + name.size(), size);
    // Writing, linking and unlinking all set the time of the last change.
    entries.push_back({path,
                       std::max(size, kBlockSize),
                       {status.st_ctim.tv_sec, status.st_ctim.tv_nsec},
                       status.st_nlink > 1});
  }
  return entries;
}

}  // namespace

void Upload::append(rpc::ByteSpan bytes) {
  if (!file_ || bytes.size() > size_ - received_)
    fail(ErrorKind::kInput, "an upload of {} bytes is complete, and takes no more", size_);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(file_.get(), bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(received_ + done));
    if (count < 0) {
      // Chunks that are on their way would land in the wrong place.
      const rpc::Descriptor closing = std::move(file_);
      fail_from_errno();
    }
    done += static_cast<size_t>(count);
  }
  hasher_.add(bytes);
  received_ += bytes.size();
}

bool Upload::finish() {
  if (!file_ || received_ != size_)
    fail(ErrorKind::kInput, "an upload has {} of its {} bytes, or is over", received_, size_);
  const rpc::Descriptor file = std::move(file_);
  if (hasher_.finish() != hash_) {
    fs::remove(part_);
    return false;
  }
  if (store_->is_lasting_ && fdatasync(file.get()) != 0) fail_from_errno();
  const rpc::Descriptor lock = store_->lock();
  const fs::path blob = store_->folder_ / hash_;
  // Another worker may have been quicker, and its links must go on counting.
  if (fs::exists(blob) && fs::file_size(blob) == size_) {
    fs::remove(part_);
  } else {
    fchmod(file.get(), S_IRUSR);
    fs::rename(part_, blob);
  }
  link_or_copy(blob, target_);
  return true;
}

rpc::Descriptor BlobStore::lock() const {
  mkdir(folder_.c_str(), S_IRWXU);
  rpc::Descriptor folder = open_file(folder_, O_RDONLY | O_DIRECTORY);
  if (!folder || TEMP_FAILURE_RETRY(flock(folder.get(), LOCK_EX)) != 0) fail_from_errno();
  return folder;
}

void BlobStore::make_room(uint64_t size) const {
  std::vector<Entry> entries = list_entries(folder_);
  std::erase_if(entries, [&size](const Entry& entry) {
    const bool is_in_use = entry.is_linked || !try_lock(open_file(entry.path, O_RDONLY));
    if (is_in_use) size += entry.size;
    return is_in_use;
  });
  if (size > capacity_) {
    fail(ErrorKind::kRpc,
         "the server's store holds {} MiB, but this upload and those in use need {} MiB; close "
         "sessions, or raise --max-store-mb",
         capacity_ >> 20, (size >> 20) + 1);
  }
  std::ranges::sort(entries, std::greater(), &Entry::last_used);
  for (const Entry& entry : entries) {
    size += entry.size;
    if (size > capacity_) fs::remove(entry.path);
  }
}

// Gives the file with the bytes to go on from, if there is one.
rpc::Descriptor BlobStore::open_part(Upload& upload) const {
  const std::string prefix = fmt::format("{}.{}.", upload.hash_, upload.size_);
  fs::path longest;
  uint64_t longest_size = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    std::error_code error;
    if (!entry.path().filename().native().starts_with(prefix)) continue;
    if (const uint64_t size = entry.file_size(error); !error && size >= longest_size) {
      longest = entry.path();
      longest_size = size;
    }
  }
  upload.file_ = open_file(longest, O_RDWR);
  if (try_lock(upload.file_)) {
    upload.part_ = longest;
  } else {
    // Its writer is alive, or has yet to notice that its client has gone.
    make_room(std::max(upload.size_, kBlockSize));
    upload.part_ = folder_ / (prefix + rpc::random_hex(8));
    upload.file_ = open_file(upload.part_, O_RDWR | O_CREAT | O_EXCL);
    if (!try_lock(upload.file_)) fail_from_errno();
  }
  return open_file(longest, O_RDONLY);
}

std::shared_ptr<Upload> BlobStore::fetch(const std::string& hash, uint64_t size,
                                         const fs::path& target) const {
  if (!is_hash(hash)) fail(ErrorKind::kInput, "'{}' is not a SHA-256 in hexadecimal", hash);
  auto upload = std::make_shared<Upload>();
  upload->store_ = this;
  upload->hash_ = hash;
  upload->size_ = size;
  upload->target_ = target;
  rpc::Descriptor earlier;
  {
    const rpc::Descriptor held = lock();
    if (std::error_code error; fs::file_size(folder_ / hash, error) == size && !error) {
      link_or_copy(folder_ / hash, target);
      return nullptr;
    }
    earlier = open_part(*upload);
  }
  std::vector<std::byte> chunk(earlier ? size_t{1} << 20 : 0);
  while (earlier) {
    const ssize_t count =
        read(earlier.get(), chunk.data(), std::min(chunk.size(), size - upload->received_));
    if (count <= 0) break;
    upload->append(std::span(chunk).first(static_cast<size_t>(count)));
  }
  return upload;
}

}  // namespace oarlock::server
