// The copies that a run has made between devices, so that it makes none twice.
// Used by one thread at a time.
#pragma once

#include <unordered_map>
#include <vector>

#include "core/tensor.h"

namespace oarlock {

class CopyTable {
 public:
  // The buffer in `space` that holds so many bytes from the tensor's start, or null.
  Ref<Buffer> find(const Tensor& source, size_t bytes, const MemorySpace* space) const;
  void add(const Tensor& source, size_t bytes, Ref<Buffer> target);
  // Drops the copies of what nothing else holds, so that a Loop's memory does not grow.
  void sweep();
  void clear();

 private:
  struct Copy {
    size_t offset;
    size_t bytes;
    Ref<Buffer> target;
  };
  struct Source {
    Ref<Buffer> buffer;  // Held, so that nothing else is given its memory.
    std::vector<Copy> copies;
  };

  std::unordered_map<const Buffer*, Source> sources_;
  size_t size_to_sweep_at_ = 0;
};

}  // namespace oarlock
