#include "rpc/upload.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <deque>
#include <mutex>

#include "base/mapped_file.h"
#include "base/progress.h"
#include "rpc/sha256.h"

namespace oarlock::rpc {
namespace {

constexpr size_t kChunkSize = size_t{1} << 20;
constexpr size_t kChunksInFlight = 16;

using FileVersion = std::array<int64_t, 5>;

// Nothing for a file so new that a further change might not show in its coarse time stamps.
std::optional<FileVersion> settled_version(const Buffer& contents) {
  constexpr time_t kSettlingSeconds = 2;
  const MappedFile* file = contents.mapped_file();
  if (!file) return {};
  file->check_unchanged();
  struct stat status {};
  if (stat(file->path().c_str(), &status) != 0 || !file->is_in_place() ||
      std::cmp_not_equal(status.st_size, contents.size()) ||
      time(nullptr) - status.st_ctime <= kSettlingSeconds)
    return {};
  return FileVersion{static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino),
                     status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

class KnownHashes {
 public:
  std::string find(const FileVersion& version) {
    const std::lock_guard lock(mutex_);
    const auto found = hashes_.find(version);
    return found == hashes_.end() ? std::string() : found->second;
  }

  void add(const FileVersion& version, const std::string& hash) {
    constexpr size_t kMostFiles = 16384;
    const std::lock_guard lock(mutex_);
    if (hashes_.size() == kMostFiles) hashes_.clear();
    hashes_[version] = hash;
  }

 private:
  ForkSafeMutex mutex_;
  std::map<FileVersion, std::string> hashes_;
};

ByteSpan chunk_at(const Buffer& contents, size_t offset) {
  return {contents.host() + offset, std::min(kChunkSize, contents.size() - offset)};
}

// A large file is never resident as a whole.
void evict_behind(const Buffer& contents, size_t offset) {
  constexpr size_t kStretch = 4 * kChunkSize * kChunksInFlight;
  if (contents.mapped_file() && offset >= kStretch && offset % kStretch < kChunkSize)
    contents.mapped_file()->evict(offset - kStretch, kStretch);
}

}  // namespace

Uploader::Uploader(std::shared_ptr<Client> client, Patience patience)
    : client_(std::move(client)),
      patience_(std::move(patience)),
      folder_(client_->call(std::string("oarlock.upload.folder"), {}, patience_)) {}

void Uploader::add(const std::string& name, const Ref<Buffer>& contents) {
  static KnownHashes& known = *new KnownHashes;  // Other threads may outlast static objects.
  const std::optional<FileVersion> version = settled_version(*contents);
  std::string hash = version ? known.find(*version) : std::string();
  if (hash.empty()) {
    const Progress progress("hashing " + name);
    hash = hash_of(*contents);
    if (version && version == settled_version(*contents)) known.add(*version, hash);
  }
  send(name, contents, hash);
}

std::string Uploader::hash_of(const Buffer& contents) const {
  Sha256 hash;
  for (size_t offset = 0; offset < contents.size(); offset += kChunkSize) {
    if (patience_.check) patience_.check();
    hash.add(chunk_at(contents, offset));
    evict_behind(contents, offset);
  }
  return hash.finish();
}

void Uploader::send(const std::string& name, const Ref<Buffer>& contents, const std::string& hash) {
  // The part that was resumed from may have been damaged. The server has dropped it by the retry.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Value begun =
        client_->call(std::string("oarlock.upload.begin"),
                      {folder_, name, hash, static_cast<int64_t>(contents->size())}, patience_);
    if (begun.is_none()) return;
    const Value::List& parts = begun.as_list();
    if (parts.size() != 2 || static_cast<size_t>(parts[1].as_int()) > contents->size())
      fail(ErrorKind::kRpc, "the server's answer to an upload makes no sense");
    if (send_rest(name, parts[0], contents, static_cast<size_t>(parts[1].as_int()))) return;
  }
  fail(ErrorKind::kRpc, "'{}' arrived with another hash than it had here: is it being written?",
       name);
}

bool Uploader::send_rest(const std::string& name, const Value& upload, const Ref<Buffer>& contents,
                         size_t offset) {
  Progress progress("uploading " + name, contents->size() - offset);
  std::deque<Call> in_flight;
  for (; offset < contents->size(); offset += kChunkSize) {
    if (patience_.check) patience_.check();
    if (in_flight.size() == kChunksInFlight) {
      in_flight.front().get(patience_);
      in_flight.pop_front();
      progress.advance(kChunkSize);
    }
    in_flight.push_back(
        client_->start(std::string("oarlock.upload.append"),
                       {upload, Bytes::wrap(chunk_at(*contents, offset), contents)}));
    evict_behind(*contents, offset);
  }
  Call finish = client_->start(std::string("oarlock.upload.finish"), {upload});
  for (Call& call : in_flight) {
    call.get(patience_);
    progress.advance(kChunkSize);
  }
  return finish.get(patience_).as_int() != 0;
}

}  // namespace oarlock::rpc
