// Tensors by name, read from their files when they are asked for. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/memory_space.h"
#include "runtime/sched/fork.h"
#include "runtime/weights/weight_files.h"

namespace oarlock {

// Whether kernels can read a host tensor where it is.
inline bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
}

// One tensor, which may not have been read yet. Its contents never change.
class Weight {
 public:
  // Keeps a copy, on the same device, unless nothing else can write to the tensor or free it.
  explicit Weight(Tensor tensor);
  // `space` is where it is wanted: null for the host.
  Weight(StoredWeight stored, bool verify, MemorySpace* space);

  const Layout& layout() const { return stored_ ? stored_->layout : tensor_.layout; }
  // Null unless it comes from a file.
  const StoredWeight* stored() const { return stored_ ? &*stored_ : nullptr; }

  // Throws what reading it would.
  void check() const;
  // Dense and aligned, and not to be written to: it may lie in a file that is mapped read-only.
  Tensor get() const;
  // Dense and on the host. In a file it may be misaligned.
  Tensor on_host() const;

 private:
  Tensor tensor_;
  std::optional<StoredWeight> stored_;
  bool verify_ = true;
  MemorySpace* space_ = nullptr;
  mutable std::shared_ptr<const Ref<Buffer>> upload_;  // Set once.
};

using NamedWeight = std::pair<std::string, std::shared_ptr<const Weight>>;

// What it has handed out stays valid whatever happens to it. Unknown names are input errors.
class WeightCache {
 public:
  // Adds all the weights at `path` (see open_weight_files) or none, in place of those with the same
  // names. With `verify`, a shard's checksum is compared when one of its tensors is first read. A
  // space must outlive the tensors.
  void load(const std::string& path, bool verify = true, MemorySpace* space = nullptr);

  // Null if there is none.
  std::shared_ptr<const Weight> find(std::string_view name) const;
  // Without `override`, a name that is taken is an error.
  void update(const std::string& name, Tensor tensor, bool override);
  // False if there was none.
  bool remove(std::string_view name);
  void clear();

  // Each of these sees the cache at one moment.
  size_t size() const;
  // In the order in which they were added.
  std::vector<NamedWeight> entries() const;
  std::vector<Tensor> select(std::span<const std::string> names) const;
  // `prefix_0`, `prefix_1` and so on: `count` of them or, for -1, all up to the first gap.
  std::vector<Tensor> select_numbered(const std::string& prefix, int64_t count) const;

  // Of what was loaded last, as JSON.
  std::string metadata() const;

 private:
  struct Entry {
    std::shared_ptr<const Weight> weight;
    uint64_t position = 0;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  // Leaves what it replaces in `weight`, to be freed outside the lock.
  void put(const std::string& name, std::shared_ptr<const Weight>& weight);

  mutable ForkSafeMutex mutex_;
  Entries entries_;
  uint64_t next_position_ = 0;
  std::string metadata_ = "{}";
};

}  // namespace oarlock
