// Where a model's bytes lie: its own buffer, and the files of its external data. For one thread.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "core/buffer.h"

namespace oarlock::onnx {

struct StoredBytes {
  Ref<Buffer> buffer;
  size_t offset = 0;
  size_t size = 0;

  const std::byte* data() const { return buffer->host() + offset; }
  // Takes them out of the resident set, if they lie in a file and are worth a system call.
  void evict() const;
};

class Storage {
 public:
  explicit Storage(const std::string& path);
  explicit Storage(Ref<Buffer> bytes) : buffer_(std::move(bytes)) {}

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(buffer_->host()), buffer_->size()};
  }
  // `part` must lie within bytes().
  StoredBytes locate(std::string_view part) const;
  StoredBytes external(const std::string& location, size_t offset, size_t size);

  const std::vector<std::shared_ptr<const MappedFile>>& files() const { return files_; }
  const std::map<std::string, Ref<Buffer>>& external_files() const { return by_location_; }

 private:
  Ref<Buffer> map(const std::string& path);
  std::string resolve(const std::string& location) const;

  std::vector<std::shared_ptr<const MappedFile>> files_;
  Ref<Buffer> buffer_;
  std::optional<std::string> path_;
  std::map<std::string, Ref<Buffer>> by_location_;
  std::map<std::string, Ref<Buffer>> by_path_;
};

}  // namespace oarlock::onnx
