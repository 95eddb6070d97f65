// The part of CUDA's driver API that is used, declared here so that building needs no toolkit. All
// of it is in every driver from 12.0 on. A test holds it against the toolkit's headers.
#pragma once

#include <cstdint>
#include <utility>

#include "backends/gpu/device/library.h"

namespace oarlock::cuda {

using gpu::Symbol;

using Status = int;
using Address = uint64_t;
using Context = struct OpaqueContext*;
using ModuleId = struct OpaqueModule*;
using FunctionId = struct OpaqueFunction*;
using StreamId = struct OpaqueStream*;
using EventId = struct OpaqueEvent*;
using GraphId = struct OpaqueGraph*;
using NodeId = struct OpaqueNode*;
using ExecutableId = struct OpaqueExecutable*;

constexpr int kOldestDriver = 12'000;

constexpr Status kSuccess = 0;
constexpr Status kOutOfMemory = 2;
constexpr Status kNotReady = 600;

constexpr int kSharedBytesPerBlock = 8;
constexpr int kMultiprocessorCount = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kPointerDeviceOrdinal = 9;

constexpr unsigned kStreamNonBlocking = 1;
constexpr uintptr_t kLegacyStream = 1;
constexpr unsigned kEventBlockingSync = 1;
constexpr unsigned kEventDisableTiming = 2;
constexpr int kCaptureThreadLocal = 1;

struct KernelNodeParameters {
  FunctionId function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** arguments;
  void** extra;
  void* kernel;
  Context context;
};

struct Api {
  gpu::Library library;
  Symbol<"cuDriverGetVersion", Status(int*)> version{library};
  Symbol<"cuInit", Status(unsigned)> initialize{library};
  Symbol<"cuGetErrorName", Status(Status, const char**)> error_name{library};
  Symbol<"cuGetErrorString", Status(Status, const char**)> error_text{library};
  Symbol<"cuDeviceGetCount", Status(int*)> device_count{library};
  Symbol<"cuDeviceGet", Status(int*, int)> device{library};
  Symbol<"cuDeviceGetName", Status(char*, int, int)> device_name{library};
  Symbol<"cuDeviceGetAttribute", Status(int*, int, int)> device_attribute{library};
  Symbol<"cuDeviceTotalMem_v2", Status(size_t*, int)> device_memory{library};
  Symbol<"cuDevicePrimaryCtxRetain", Status(Context*, int)> retain_context{library};
  Symbol<"cuDevicePrimaryCtxRelease_v2", Status(int)> release_context{library};
  Symbol<"cuCtxPushCurrent_v2", Status(Context)> push_context{library};
  Symbol<"cuCtxPopCurrent_v2", Status(Context*)> pop_context{library};

  Symbol<"cuMemAlloc_v2", Status(Address*, size_t)> allocate{library};
  Symbol<"cuMemFree_v2", Status(Address)> free{library};
  Symbol<"cuMemHostAlloc", Status(void**, size_t, unsigned)> allocate_pinned{library};
  Symbol<"cuMemFreeHost", Status(void*)> free_pinned{library};
  Symbol<"cuPointerGetAttribute", Status(void*, int, Address)> pointer_attribute{library};
  Symbol<"cuMemcpyHtoDAsync_v2", Status(Address, const void*, size_t, StreamId)> upload{library};
  Symbol<"cuMemcpyDtoHAsync_v2", Status(void*, Address, size_t, StreamId)> download{library};

  Symbol<"cuModuleLoadData", Status(ModuleId*, const void*)> load_module{library};
  Symbol<"cuModuleUnload", Status(ModuleId)> unload_module{library};
  Symbol<"cuModuleGetFunction", Status(FunctionId*, ModuleId, const char*)> function{library};
  Symbol<"cuLaunchKernel", Status(FunctionId, unsigned, unsigned, unsigned, unsigned, unsigned,
                                  unsigned, unsigned, StreamId, void**, void**)>
      launch{library};

  Symbol<"cuStreamCreate", Status(StreamId*, unsigned)> create_stream{library};
  Symbol<"cuStreamDestroy_v2", Status(StreamId)> destroy_stream{library};
  Symbol<"cuStreamSynchronize", Status(StreamId)> finish_stream{library};
  Symbol<"cuStreamWaitEvent", Status(StreamId, EventId, unsigned)> order_stream{library};
  Symbol<"cuEventCreate", Status(EventId*, unsigned)> create_event{library};
  Symbol<"cuEventDestroy_v2", Status(EventId)> destroy_event{library};
  Symbol<"cuEventRecord", Status(EventId, StreamId)> record_event{library};
  Symbol<"cuEventQuery", Status(EventId)> query_event{library};
  Symbol<"cuEventSynchronize", Status(EventId)> await_event{library};
  // Its second version needs a driver from 12.8 on.
  Symbol<"cuEventElapsedTime", Status(float*, EventId, EventId)> elapsed_time{library};

  Symbol<"cuStreamBeginCapture_v2", Status(StreamId, int)> begin_capture{library};
  Symbol<"cuStreamEndCapture", Status(StreamId, GraphId*)> end_capture{library};
  Symbol<"cuGraphCreate", Status(GraphId*, unsigned)> create_graph{library};
  Symbol<"cuGraphDestroy", Status(GraphId)> destroy_graph{library};
  Symbol<"cuGraphAddKernelNode_v2",
         Status(NodeId*, GraphId, const NodeId*, size_t, const KernelNodeParameters*)>
      add_kernel{library};
  Symbol<"cuGraphAddChildGraphNode", Status(NodeId*, GraphId, const NodeId*, size_t, GraphId)>
      add_child{library};
  Symbol<"cuGraphInstantiateWithFlags", Status(ExecutableId*, GraphId, uint64_t)> instantiate{
      library};
  Symbol<"cuGraphExecKernelNodeSetParams_v2",
         Status(ExecutableId, NodeId, const KernelNodeParameters*)>
      update_kernel{library};
  Symbol<"cuGraphExecChildGraphNodeSetParams", Status(ExecutableId, NodeId, GraphId)> update_child{
      library};
  Symbol<"cuGraphLaunch", Status(ExecutableId, StreamId)> launch_graph{library};
  Symbol<"cuGraphExecDestroy", Status(ExecutableId)> destroy_executable{library};
};

// Loads it, or throws a device error.
const Api& api();

// 12'080 for CUDA 12.8.
int driver_version();

void check(const char* function, Status status);

template <class Function, class... Args>
void call(const Function& function, Args... args) {
  if (const Status status = function(args...); status != kSuccess) check(Function::kName, status);
}

// For the functions whose first parameter is their result.
template <class T, class Function, class... Args>
T get(const Function& function, Args... args) {
  T result{};
  call(function, &result, args...);
  return result;
}

// Makes a context current on this thread while it lives, and then restores whichever was, since the
// thread may be another library's too.
class Current {
 public:
  explicit Current(Context context) { call(api().push_context, context); }
  ~Current() {
    Context ours = nullptr;
    api().pop_context(&ours);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
};

// For destructors, which can do nothing about a failure.
template <class Function, class T>
void release(Context context, const Function& function, T object) noexcept {
  if (!object || api().push_context(context) != kSuccess) return;
  function(object);
  api().pop_context(&context);
}

// An object of a context. It may be destroyed on any thread.
template <class T, auto Destroy>
class Owned {
 public:
  Owned() = default;
  Owned(Context context, T object) : context_(context), object_(object) {}
  Owned(Owned&& other) noexcept
      : context_(other.context_), object_(std::exchange(other.object_, {})) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(context_, other.context_);
    std::swap(object_, other.object_);
    return *this;
  }
  ~Owned() {
    if (object_) release(context_, api().*Destroy, object_);
  }

  T get() const { return object_; }

 private:
  Context context_ = nullptr;
  T object_{};
};

using OwnedMemory = Owned<Address, &Api::free>;
using OwnedModule = Owned<ModuleId, &Api::unload_module>;
using OwnedStream = Owned<StreamId, &Api::destroy_stream>;
using OwnedEvent = Owned<EventId, &Api::destroy_event>;
using OwnedGraph = Owned<GraphId, &Api::destroy_graph>;
using OwnedExecutable = Owned<ExecutableId, &Api::destroy_executable>;

}  // namespace oarlock::cuda
