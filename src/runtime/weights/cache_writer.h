// Writes a weight cache a tensor at a time, in a megabyte of memory. One thread uses it.
//
// New shards never take the name of a file that is there, and replacing the manifest is the one
// step that makes them count. So the folder holds the old cache or the new, whole, whenever the
// process is killed or the disk fills, and those who have the old one open keep it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "core/tensor.h"
#include "runtime/weights/cache_format.h"

namespace oarlock {

struct CacheOptions {
  // No shard is larger, unless one tensor is: tensors are never split.
  uint64_t shard_bytes = uint64_t{32} << 20;
  WeightEncoding encoding = WeightEncoding::kRaw;
  std::string metadata = "{}";  // Any JSON value.
  // Told of each further piece of the tensors that has been written, by its size before encoding.
  std::function<void(uint64_t bytes)> on_progress;
};

struct CacheSummary {
  size_t tensors = 0;
  size_t shards = 0;
  uint64_t bytes = 0;  // Of the shards.
};

// Failing is an input error that names the file or the tensor. The writer is of no use after one.
class CacheWriter {
 public:
  // Makes the folder if need be, and waits until no other writer is at work in it.
  explicit CacheWriter(const std::string& folder, CacheOptions options = {});
  CacheWriter(const CacheWriter&) = delete;
  CacheWriter& operator=(const CacheWriter&) = delete;
  // Removes what has not been committed.
  ~CacheWriter();

  // The tensor may have any strides and be on any device, and is not kept. Strings are refused, and
  // so is a name that is repeated or is not UTF-8.
  void add(const std::string& name, const Tensor& tensor);

  // Replaces the folder's cache, and removes the old one's shards.
  CacheSummary commit();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
