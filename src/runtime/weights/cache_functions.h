// A weight cache in the function registry, under TVM's names. The functions are thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/registry.h"
#include "runtime/weights/weight_cache.h"

namespace oarlock {

// What `load` asks of whoever registers it. Both may throw, and are called from any thread.
struct CacheHooks {
  // The memory of a device, by its DLPack type and index: null for the host. If this is empty, only
  // the host is known.
  std::function<MemorySpace*(int64_t type, int64_t index)> space_of;
  // The path to open for the one that a caller gave. If this is empty, it is that one.
  std::function<std::string(const std::string& path)> resolve_path;
};

// Adds `vm.builtin.tensor_cache.*`, the same as `vm.builtin.ndarray_cache.*`, and
// `vm.builtin.param_{array,module}_from_cache*`. An array is a list of tensors, and a module is a
// Module whose `get_params` gives one. The tensors are shared, and must not be written to.
void add_cache_functions(FunctionRegistry& registry, const std::shared_ptr<WeightCache>& cache,
                         const CacheHooks& hooks = {});

}  // namespace oarlock
