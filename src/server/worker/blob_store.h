// Uploaded files by their SHA-256, in a folder that workers share and that outlives connections.
//
// A connection uses a blob through a hard link in its own folder, and that link is what keeps the
// blob from being evicted. A part that is being written is locked. Both end with the worker,
// however it ends. One object is for one thread.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/value.h"
#include "rpc/sha256.h"
#include "rpc/socket.h"
#include "rpc/wire.h"

namespace oarlock::server {

class BlobStore;

// A blob on its way in. What has arrived of it stays in the store if it is dropped.
class Upload final : public Object {
 public:
  uint64_t received() const { return received_; }
  void append(rpc::ByteSpan bytes);
  // False, and the part is discarded, if the bytes do not have the hash.
  bool finish();

 private:
  friend class BlobStore;

  const BlobStore* store_ = nullptr;
  std::string hash_;
  uint64_t size_ = 0;
  std::filesystem::path target_;
  std::filesystem::path part_;
  rpc::Descriptor file_;
  uint64_t received_ = 0;
  rpc::Sha256 hasher_;
};

class BlobStore {
 public:
  // A lasting store puts a blob on the disk before it names it.
  BlobStore(std::filesystem::path folder, uint64_t capacity, bool is_lasting)
      : folder_(std::move(folder)), capacity_(capacity), is_lasting_(is_lasting) {}

  uint64_t capacity() const { return capacity_; }

  // Puts the blob at `target`, read-only, and gives null; or, if the store lacks it, gives an
  // upload that will. That goes on from the longest part there is. Room is made by evicting what
  // was used longest ago.
  std::shared_ptr<Upload> fetch(const std::string& hash, uint64_t size,
                                const std::filesystem::path& target) const;

 private:
  friend class Upload;

  rpc::Descriptor lock() const;
  void make_room(uint64_t size) const;
  rpc::Descriptor open_part(Upload& upload) const;

  std::filesystem::path folder_;
  uint64_t capacity_;
  bool is_lasting_;
};

}  // namespace oarlock::server
