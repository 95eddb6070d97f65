#include "runtime/weights/device_weights.h"

#include <map>
#include <mutex>
#include <tuple>

#include "base/hash.h"
#include "runtime/sched/fork.h"

namespace oarlock {
namespace {

struct Upload {
  std::mutex mutex;  // Held while uploading, so that sessions that open together upload once.
  Ref<Buffer> buffer;
};

// The size counts too: two weights that were made to share a digest must not share too small a
// buffer.
using Key = std::tuple<const MemorySpace*, size_t, Digest>;

std::shared_ptr<Upload> find_upload(const Key& key) {
  struct Table {
    ForkSafeMutex mutex;
    std::map<Key, std::weak_ptr<Upload>> uploads;
    size_t size_to_sweep_at = 0;
  };
  static Table& table = *new Table;  // Sessions may be destroyed after static objects.

  const std::lock_guard lock(table.mutex);
  if (table.uploads.size() >= table.size_to_sweep_at) {
    std::erase_if(table.uploads, [](const auto& entry) { return entry.second.expired(); });
    table.size_to_sweep_at = 2 * table.uploads.size() + 1;
  }
  std::weak_ptr<Upload>& entry = table.uploads[key];
  std::shared_ptr<Upload> upload = entry.lock();
  if (!upload) entry = upload = std::make_shared<Upload>();
  return upload;
}

}  // namespace

std::shared_ptr<const Ref<Buffer>> upload_once(std::span<const std::byte> bytes,
                                               MemorySpace& space) {
  const std::shared_ptr<Upload> upload = find_upload({&space, bytes.size(), digest_of(bytes)});
  const std::lock_guard lock(upload->mutex);
  if (!upload->buffer) upload->buffer = space.upload_constant(bytes);
  return {upload, &upload->buffer};
}

}  // namespace oarlock
