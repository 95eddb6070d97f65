// Replays lists of commands that repeat as CUDA graphs, for one launch instead of many.
//
// Kernels are added as nodes, and each product is captured from cuBLASLt into a child graph. So
// there is one node for each command, and where addresses differ from the last time, as those of a
// run's inputs and outputs do, only those nodes are updated. Not thread-safe, and the device's
// context must be current.
#pragma once

#include <vector>

#include "backends/cuda/blas.h"

namespace oarlock::cuda {

class GraphCache {
 public:
  static constexpr size_t kMostEntries = 256;

  GraphCache(Context context, Multiplier& multiplier)
      : context_(context), multiplier_(multiplier) {}

  // The graph that does what the list says. Null if the list is not worth one yet, or the driver
  // will not make one: the caller then launches the commands itself.
  ExecutableId find(const gpu::CommandList& list);

 private:
  struct Entry {
    uint64_t shape = 0;  // A hash of all but the addresses.
    uint64_t last_used = 0;
    int sightings = 0;
    bool is_refused = false;
    gpu::CommandList list;  // As last seen, and as the executable has it.
    OwnedGraph graph;       // Its nodes name those of the executable.
    std::vector<NodeId> nodes;
    OwnedExecutable executable;
  };

  Entry& entry_for(const gpu::CommandList& list);
  void build(Entry& entry, const gpu::CommandList& list);
  void update(Entry& entry, const gpu::CommandList& list);
  OwnedGraph capture(const gpu::CommandList& list, const gpu::Command& product);

  Context context_;
  Multiplier& multiplier_;
  OwnedStream capturing_;  // Nothing runs on it, so a capture that fails loses no work.
  std::vector<Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace oarlock::cuda
