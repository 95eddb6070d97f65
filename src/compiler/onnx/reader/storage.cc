#include "compiler/onnx/reader/storage.h"

#include "base/error.h"
#include "base/paths.h"
#include "compiler/onnx/reader/foreign.h"

namespace oarlock::onnx {
namespace {

constexpr size_t kWorthEvicting = size_t{64} << 10;

}  // namespace

void StoredBytes::evict() const {
  if (buffer->mapped_file() && size >= kWorthEvicting) buffer->mapped_file()->evict(offset, size);
}

Storage::Storage(const std::string& path) : buffer_(map(path)), path_(path) {}

Ref<Buffer> Storage::map(const std::string& path) {
  return Buffer::map(files_.emplace_back(std::make_shared<const MappedFile>(path)));
}

StoredBytes Storage::locate(std::string_view part) const {
  return {buffer_, part.empty() ? 0 : static_cast<size_t>(part.data() - bytes().data()),
          part.size()};
}

std::string Storage::resolve(const std::string& location) const {
  if (!path_) {
    fail(ErrorKind::kModel,
         "its data is in the external file '{}', which cannot be found from bytes; load the model "
         "by its path",
         location);
  }
  const Neighbour found = find_neighbour(*path_, location);
  if (found.outcome == Neighbour::kInvalid) {
    fail(ErrorKind::kModel, "its external data has no valid location");
  }
  if (found.outcome == Neighbour::kOutside) {
    fail(ErrorKind::kModel,
         "the external data location '{}' leaves the model's folder; keep the data beside the "
         "model, under a relative path",
         location);
  }
  if (found.outcome == Neighbour::kMissing) {
    fail(ErrorKind::kModel, "the external data file '{}' is missing; put it in '{}'", location,
         found.path);
  }
  if (found.outcome == Neighbour::kLinkedOutside) {
    fail(ErrorKind::kModel,
         "the external data location '{}' leaves the model's folder through a link to '{}'; copy "
         "the data beside the model",
         location, found.path);
  }
  return found.path;
}

StoredBytes Storage::external(const std::string& location, size_t offset, size_t size) {
  Ref<Buffer>& file = by_location_[location];
  if (!file) {
    const std::string path = resolve(location);
    Ref<Buffer>& mapped = by_path_[path];
    if (!mapped) mapped = map(path);
    file = mapped;
  }
  // Checked whatever the size: a small tensor would fit inside the pointer's text.
  const std::string_view contents(reinterpret_cast<const char*>(file->host()), file->size());
  if (contents.size() < 1024 && is_lfs_pointer(contents)) {
    fail(ErrorKind::kModel, "the external data file '{}' {}", location,
         describe_foreign_file(contents));
  }
  if (offset > file->size() || size > file->size() - offset) {
    fail(ErrorKind::kModel,
         "the external data file '{}' is cut off: it has {} bytes, but {} are needed at offset {}; "
         "download or export it again",
         location, file->size(), size, offset);
  }
  return {file, offset, size};
}

}  // namespace oarlock::onnx
