// All that one connection has, and what the server's functions work on. For the worker's thread.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <unordered_map>

#include "core/registry.h"
#include "rpc/encoding.h"
#include "runtime/device/device.h"
#include "runtime/sched/run_options.h"
#include "runtime/weights/weight_cache.h"
#include "server/assignment.h"
#include "server/worker/blob_store.h"

namespace oarlock::server {

using Arguments = std::span<Value>;

// A function as a Value.
struct Closure final : Object {
  static Value wrap(PackedFunction function);

  PackedFunction function;
};

// A result that stays on the server, as a reference. Any other tensor's contents travel.
struct Resident final : Object {
  // Of a tensor, or of each in a list. Strings cannot stay, and are left as they are.
  static Value wrap(const Value& value);

  Tensor tensor;
};

// The object of class T that `value` holds. Otherwise an input error says that `what` was expected.
template <class T>
T& expect_object(const Value& value, std::string_view what) {
  if (T* object = rpc::object_in<T>(value)) return *object;
  fail(ErrorKind::kInput, "expected {}, but got {}", what, value.describe());
}

// What the client refers to by number. A number is never used twice, and an unknown one is an
// error.
class HandleTable {
 public:
  static constexpr size_t kMost = size_t{1} << 18;

  // Memory that the client has allocated is written in place. Any other tensor may be shared.
  uint64_t add(Value value, bool is_allocation = false);
  void remove(uint64_t handle);
  // Null for an unknown one.
  const Value* find(uint64_t handle) const;
  const Value& at(uint64_t handle) const;

  // A dense tensor within the memory of a handle, its bounds checked.
  Tensor view(uint64_t handle, Layout layout, uint64_t offset) const;
  // The same, as bytes. A handle that shares its memory gets a copy before it is written.
  Tensor readable(uint64_t handle, uint64_t offset, uint64_t size) const;
  Tensor writable(uint64_t handle, uint64_t offset, uint64_t size);

 private:
  struct Entry {
    Value value;
    bool is_allocation = false;
  };

  std::unordered_map<uint64_t, Entry> entries_;
  uint64_t last_ = 0;
};

class Context {
 public:
  Context(const Assignment& assignment, bool (*is_interrupted)());

  // Host memory counts towards the connection's limit.
  Ref<Buffer> allocate(size_t size, MemorySpace* space = nullptr) const;
  // It stays open as long as the connection. An absent one is a device error.
  Device& device(const std::string& name);
  // Null for the host.
  MemorySpace* space_of(rpc::WireDevice device);

  // With these, a run stops when the client cancels it, and ends the worker when it has gone.
  RunOptions run_options(std::optional<double> timeout = {}) const;

  // Where a client's relative path leads. Anything that would leave `folder` is an input error.
  static std::filesystem::path resolve(const std::filesystem::path& folder, std::string_view name);
  std::filesystem::path resolve(std::string_view name) const { return resolve(folder, name); }

  const std::filesystem::path folder;
  BlobStore store;
  HandleTable handles;
  FunctionRegistry functions;
  const std::shared_ptr<WeightCache> weights = std::make_shared<WeightCache>();

 private:
  uint64_t max_memory_;
  bool (*is_interrupted_)();
  std::map<std::string, std::shared_ptr<Device>> devices_;
};

// Null for an unknown name.
const PackedFunction* find_function(const Context& context, std::string_view name);

// Copies between dense tensors of the same size in bytes, wherever they lie.
void copy_bytes(const Tensor& source, const Tensor& target);

}  // namespace oarlock::server
