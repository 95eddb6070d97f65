// Weights as they lie in files: a cache in TVM's format, or safetensors. Thread-safe.
//
// Opening maps every file and reads none of the tensors, so what is open stays readable when a
// writer replaces the cache. Faults are model errors that name the file.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "runtime/weights/cache_format.h"

namespace oarlock {

// One file of tensors.
class Shard {
 public:
  // What a manifest says of it. A checksum that it lacks is empty.
  struct Expected {
    uint64_t bytes = 0;
    std::string md5;
    std::string quick_checksum;
  };
  using OnProgress = std::function<void(uint64_t bytes)>;

  Shard(std::string path, Ref<Buffer> contents, Expected expected);
  // One that could not be opened.
  Shard(std::string path, Error fault, Expected expected);

  const std::string& path() const { return path_; }
  const Expected& expected() const { return expected_; }

  // Throws if it is missing, has the wrong size, or has been overwritten since it was opened.
  void check_present() const;
  // The same, and compares its checksum: the quickest that it has, and only until one has matched.
  void check_contents() const;
  // The same with MD5, and each time.
  void check_md5(const OnProgress& on_progress = {}) const;

  const Ref<Buffer>& contents() const { return contents_; }

 private:
  std::string path_;
  Ref<Buffer> contents_;
  std::optional<Error> fault_;
  Expected expected_;
  mutable std::atomic<bool> has_matched_{false};
};

struct StoredWeight {
  std::string name;
  Layout layout;  // Dense, and of the decoded tensor.
  WeightEncoding encoding = WeightEncoding::kRaw;
  std::shared_ptr<const Shard> shard;
  size_t offset = 0;
  size_t bytes =
      0;  // Fewer than the layout's if it is narrowed, or has several elements to a byte.

  void check(bool verify) const { verify ? shard->check_contents() : shard->check_present(); }
  // In the mapped file, where it may be misaligned, unless it has to be decoded.
  Tensor read(bool verify) const;
};

struct WeightFiles {
  std::string origin;  // The file that lists them.
  std::string metadata = "{}";
  std::vector<std::shared_ptr<const Shard>> shards;
  std::vector<StoredWeight> weights;  // Their names differ.

  // Throws the fault of the first shard that is missing or has the wrong size.
  void check_present() const;
};

// Whether a file starts as one in that format does.
bool is_safetensors(std::string_view bytes);

// `path` is a manifest, a safetensors file, an index of such files, or a folder with one of these.
// A shard that cannot be opened is no error until it is checked or read.
WeightFiles open_weight_files(const std::string& path);

}  // namespace oarlock
