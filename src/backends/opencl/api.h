// The part of OpenCL 1.2 and of CLBlast that is used, declared here so that building needs neither.
// A test holds it against their headers.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "backends/gpu/device/library.h"

namespace oarlock::opencl {

using gpu::Symbol;

using Status = int32_t;
using PlatformId = struct OpaquePlatform*;
using DeviceId = struct OpaqueDevice*;
using Context = struct OpaqueContext*;
using CommandQueue = struct OpaqueQueue*;
using Memory = struct OpaqueMemory*;
using ProgramId = struct OpaqueProgram*;
using KernelId = struct OpaqueKernel*;
using EventId = struct OpaqueEvent*;

constexpr Status kSuccess = 0;
constexpr Status kAllocationFailure = -4;
constexpr Status kOutOfResources = -5;
constexpr Status kOutOfHostMemory = -6;
constexpr Status kComplete = 0;

constexpr uint64_t kTypeCpu = 1 << 1;
constexpr uint64_t kTypeGpu = 1 << 2;
constexpr uint64_t kTypeAll = 0xFFFFFFFF;
constexpr uint64_t kCorrectlyRoundedDivideSqrt = 1 << 7;
constexpr uint64_t kQueueProfiling = 1 << 1;
constexpr uint64_t kMemoryReadWrite = 1 << 0;
constexpr uint64_t kMemoryAllocateOnHost = 1 << 4;
constexpr uint64_t kMapReadWrite = 0b11;
constexpr uint64_t kMigrateUndefined = 1 << 1;
constexpr intptr_t kContextPlatform = 0x1084;

constexpr uint32_t kPlatformVersion = 0x0901;
constexpr uint32_t kPlatformName = 0x0902;
constexpr uint32_t kDeviceType = 0x1000;
constexpr uint32_t kDeviceComputeUnits = 0x1002;
constexpr uint32_t kDeviceGroupSize = 0x1004;
constexpr uint32_t kDeviceLargestAllocation = 0x1010;
constexpr uint32_t kDeviceFloatConfig = 0x101B;
constexpr uint32_t kDeviceMemorySize = 0x101F;
constexpr uint32_t kDeviceLocalSize = 0x1023;
constexpr uint32_t kDeviceAvailable = 0x1027;
constexpr uint32_t kDeviceHasCompiler = 0x1028;
constexpr uint32_t kDeviceName = 0x102B;
constexpr uint32_t kDriverVersion = 0x102D;
constexpr uint32_t kDeviceVersion = 0x102F;
constexpr uint32_t kProgramBinarySizes = 0x1165;
constexpr uint32_t kProgramBinaries = 0x1166;
constexpr uint32_t kProgramBuildLog = 0x1183;
constexpr uint32_t kEventStatus = 0x11D3;
constexpr uint32_t kProfilingEnd = 0x1283;

[[noreturn]] void fail_call(const char* function, Status status);

template <class Function, class... Args>
void call(const Function& function, Args... args) {
  if (const Status status = function(args...); status != kSuccess)
    fail_call(Function::kName, status);
}

// For the functions that return an object, and their status through a last parameter.
template <class Function, class... Args>
auto create(const Function& function, Args... args) {
  Status status = kSuccess;
  const auto object = function(args..., &status);
  if (status != kSuccess) fail_call(Function::kName, status);
  return object;
}

struct Api {
  template <class... Subject>
  using Query = Status(Subject..., uint32_t, size_t, void*, size_t*);
  // These end with the events to wait for, and the one to give.
  template <class... Args>
  using Enqueue = Status(CommandQueue, Args..., uint32_t, const EventId*, EventId*);

  gpu::Library library;
  Symbol<"clGetPlatformIDs", Status(uint32_t, PlatformId*, uint32_t*)> platforms{library};
  Symbol<"clGetPlatformInfo", Query<PlatformId>> platform_info{library};
  Symbol<"clGetDeviceIDs", Status(PlatformId, uint64_t, uint32_t, DeviceId*, uint32_t*)> devices{
      library};
  Symbol<"clGetDeviceInfo", Query<DeviceId>> device_info{library};
  Symbol<"clCreateContext",
         Context(const intptr_t*, uint32_t, const DeviceId*, void*, void*, Status*)>
      create_context{library};
  Symbol<"clReleaseContext", Status(Context)> release_context{library};
  Symbol<"clCreateCommandQueue", CommandQueue(Context, DeviceId, uint64_t, Status*)> create_queue{
      library};
  Symbol<"clReleaseCommandQueue", Status(CommandQueue)> release_queue{library};
  Symbol<"clFlush", Status(CommandQueue)> flush{library};
  Symbol<"clFinish", Status(CommandQueue)> finish{library};

  Symbol<"clCreateBuffer", Memory(Context, uint64_t, size_t, void*, Status*)> create_buffer{
      library};
  Symbol<"clReleaseMemObject", Status(Memory)> release_buffer{library};
  Symbol<"clEnqueueMigrateMemObjects", Enqueue<uint32_t, const Memory*, uint64_t>> migrate{library};
  Symbol<"clEnqueueMapBuffer", void*(CommandQueue, Memory, uint32_t, uint64_t, size_t, size_t,
                                     uint32_t, const EventId*, EventId*, Status*)>
      map{library};
  Symbol<"clEnqueueUnmapMemObject", Enqueue<Memory, void*>> unmap{library};
  Symbol<"clEnqueueWriteBuffer", Enqueue<Memory, uint32_t, size_t, size_t, const void*>> write{
      library};
  Symbol<"clEnqueueReadBuffer", Enqueue<Memory, uint32_t, size_t, size_t, void*>> read{library};

  Symbol<"clCreateProgramWithSource",
         ProgramId(Context, uint32_t, const char**, const size_t*, Status*)>
      program_from_source{library};
  Symbol<"clCreateProgramWithBinary", ProgramId(Context, uint32_t, const DeviceId*, const size_t*,
                                                const unsigned char**, Status*, Status*)>
      program_from_binary{library};
  Symbol<"clBuildProgram", Status(ProgramId, uint32_t, const DeviceId*, const char*, void*, void*)>
      build{library};
  Symbol<"clGetProgramInfo", Query<ProgramId>> program_info{library};
  Symbol<"clGetProgramBuildInfo", Query<ProgramId, DeviceId>> build_info{library};
  Symbol<"clReleaseProgram", Status(ProgramId)> release_program{library};
  Symbol<"clCreateKernel", KernelId(ProgramId, const char*, Status*)> create_kernel{library};
  Symbol<"clReleaseKernel", Status(KernelId)> release_kernel{library};
  Symbol<"clSetKernelArg", Status(KernelId, uint32_t, size_t, const void*)> set_argument{library};
  Symbol<"clEnqueueNDRangeKernel",
         Enqueue<KernelId, uint32_t, const size_t*, const size_t*, const size_t*>>
      launch{library};

  Symbol<"clEnqueueMarkerWithWaitList", Enqueue<>> marker{library};
  Symbol<"clEnqueueBarrierWithWaitList", Enqueue<>> barrier{library};
  Symbol<"clWaitForEvents", Status(uint32_t, const EventId*)> wait{library};
  Symbol<"clGetEventInfo", Query<EventId>> event_info{library};
  Symbol<"clGetEventProfilingInfo", Query<EventId>> event_time{library};
  Symbol<"clReleaseEvent", Status(EventId)> release_event{library};
};

constexpr int kRowMajor = 101;
constexpr int kAsStored = 111;
constexpr int kTransposed = 112;

struct BlastApi {
  // Layout, two transpositions, m, n, k and alpha; a and b; beta and c. Each matrix is a buffer,
  // an offset, a leading dimension and, in a batch, a stride.
  using Gemm = Status(int, int, int, size_t, size_t, size_t, float, Memory, size_t, size_t, Memory,
                      size_t, size_t, float, Memory, size_t, size_t, CommandQueue*, EventId*);
  using BatchedGemm = Status(int, int, int, size_t, size_t, size_t, float, Memory, size_t, size_t,
                             size_t, Memory, size_t, size_t, size_t, float, Memory, size_t, size_t,
                             size_t, size_t, CommandQueue*, EventId*);

  gpu::Library library;
  Symbol<"CLBlastSgemm", Gemm> gemm{library};
  Symbol<"CLBlastSgemmStridedBatched", BatchedGemm> batched_gemm{library};
};

// Loads it, or throws a device error.
const Api& api();
// Null if it is not installed.
const BlastApi* blast_api();

// Holds one reference to an OpenCL object.
template <class T, auto Release>
struct Releaser {
  void operator()(T object) const { (api().*Release)(object); }
};
template <class T, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<T>, Releaser<T, Release>>;

using OwnedContext = Owned<Context, &Api::release_context>;
using OwnedQueue = Owned<CommandQueue, &Api::release_queue>;
using OwnedMemory = Owned<Memory, &Api::release_buffer>;
using OwnedProgram = Owned<ProgramId, &Api::release_program>;
using OwnedKernel = Owned<KernelId, &Api::release_kernel>;
using OwnedEvent = Owned<EventId, &Api::release_event>;

// `subject` is the object, or objects, and then the name of the property.
template <class T, class Function, class... Subject>
T query(const Function& function, Subject... subject) {
  T value{};
  if constexpr (std::is_same_v<T, std::string>) {
    size_t size = 0;
    call(function, subject..., size_t{0}, nullptr, &size);
    value.resize(size);
    if (size > 0) call(function, subject..., size, value.data(), nullptr);
    value.erase(value.find_last_not_of(std::string_view("\0 \n", 3)) + 1);
  } else {
    call(function, subject..., sizeof(value), &value, nullptr);
  }
  return value;
}

inline bool is_out_of_memory(Status status) {
  return status == kAllocationFailure || status == kOutOfResources || status == kOutOfHostMemory;
}

}  // namespace oarlock::opencl
