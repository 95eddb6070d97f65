#include <algorithm>
#include <array>
#include <vector>

#include "backends/gpu/device/environment.h"
#include "backends/opencl/opencl.h"
#include "backends/opencl/stream.h"

namespace oarlock::opencl {
namespace {

using gpu::Allocation;
using gpu::MemoryKind;

template <class T>
T property(DeviceId device, uint32_t name) {
  return query<T>(api().device_info, device, name);
}

std::string build_options(DeviceId device) {
  std::string options = "-cl-std=CL1.2 -w";
  if ((property<uint64_t>(device, kDeviceFloatConfig) & kCorrectlyRoundedDivideSqrt) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  const std::string more = gpu::environment_variable("OARLOCK_OPENCL_OPTIONS");
  return more.empty() ? options : options + " " + more;
}

gpu::DriverInfo describe(PlatformId platform, DeviceId device, const std::string& options) {
  gpu::DriverInfo info;
  info.capabilities.dialect = gpu::Dialect::kOpenCl;
  // Kernels state the size of their groups, so the compiler fits their registers to it.
  info.capabilities.most_threads =
      static_cast<int>(std::min<size_t>(property<size_t>(device, kDeviceGroupSize), 256));
  info.capabilities.local_bytes = property<uint64_t>(device, kDeviceLocalSize);
  info.capabilities.compute_units =
      static_cast<int>(property<uint32_t>(device, kDeviceComputeUnits));
  info.binary_key = fmt::format("opencl\n{}\n{}\n{}\n{}\n{}",
                                query<std::string>(api().platform_info, platform, kPlatformVersion),
                                property<std::string>(device, kDeviceName),
                                property<std::string>(device, kDeviceVersion),
                                property<std::string>(device, kDriverVersion), options);
  info.memory_bytes = property<uint64_t>(device, kDeviceMemorySize);
  info.largest_allocation = property<uint64_t>(device, kDeviceLargestAllocation);
  info.is_cpu = (property<uint64_t>(device, kDeviceType) & kTypeCpu) != 0;
  // OpenCL leaves it undefined to change a memory object while another queue uses it.
  info.shares_allocations = false;
  return info;
}

class Driver final : public gpu::Driver {
 public:
  Driver(PlatformId platform, DeviceId device)
      : device_(device),
        options_(build_options(device)),
        info_(describe(platform, device, options_)),
        // Its kernels are tuned for GPUs. On a CPU they take many seconds to build, and are slow.
        uses_clblast_(gpu::switch_from_environment("OARLOCK_GPU_BLAS", !info_.is_cpu)) {
    const std::array<intptr_t, 3> properties{kContextPlatform, std::bit_cast<intptr_t>(platform)};
    context_.reset(create(api().create_context, properties.data(), 1U, &device_, nullptr, nullptr));
    housekeeping_.reset(create(api().create_queue, context_.get(), device_, uint64_t{0}));
  }

  const gpu::DriverInfo& info() const override { return info_; }

  Allocation allocate(MemoryKind kind, size_t size) override {
    const bool is_staging = kind == MemoryKind::kStaging;
    Status status = kSuccess;
    OwnedMemory buffer(api().create_buffer(
        context_.get(), kMemoryReadWrite | (is_staging ? kMemoryAllocateOnHost : 0), size, nullptr,
        &status));
    Memory id = buffer.get();
    void* host = nullptr;
    const std::lock_guard lock(housekeeping_mutex_);
    if (status == kSuccess && is_staging) {
      // A mapped buffer is how OpenCL hands out pinned memory.
      host = api().map(housekeeping_.get(), id, 1, kMapReadWrite, 0, size, 0, nullptr, nullptr,
                       &status);
    } else if (status == kSuccess) {
      // Drivers allocate at first use. This is one, so that running out shows now.
      status = api().migrate(housekeeping_.get(), 1, &id, kMigrateUndefined, 0, nullptr, nullptr);
      if (status == kSuccess) status = api().finish(housekeeping_.get());
    }
    if (is_out_of_memory(status)) return {};
    if (status != kSuccess) fail_call("allocating a buffer", status);
    return {std::bit_cast<gpu::Handle>(buffer.release()), static_cast<std::byte*>(host)};
  }

  void free(MemoryKind /*kind*/, const Allocation& allocation) noexcept override {
    const OwnedMemory buffer(memory_of(allocation.handle));
    if (!allocation.host) return;
    const std::lock_guard lock(housekeeping_mutex_);
    api().unmap(housekeeping_.get(), buffer.get(), allocation.host, 0, nullptr, nullptr);
    api().finish(housekeeping_.get());
  }

  gpu::Built compile(const std::string& source) override {
    const char* text = source.c_str();
    const OwnedProgram program(
        create(api().program_from_source, context_.get(), 1U, &text, nullptr));
    if (const Status status = build(program); status != kSuccess) {
      fail(ErrorKind::kDevice, "clBuildProgram failed with status {}:\n{}", status,
           query<std::string>(api().build_info, program.get(), device_, kProgramBuildLog));
    }
    return {function_of(program), binary_of(program)};
  }

  std::shared_ptr<const gpu::Function> load(const std::string& binary) override {
    const size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    try {
      const OwnedProgram program(
          create(api().program_from_binary, context_.get(), 1U, &device_, &size, &bytes, nullptr));
      return build(program) == kSuccess ? function_of(program) : nullptr;
    } catch (const Error&) {
      return nullptr;
    }
  }

  std::unique_ptr<gpu::Stream> create_stream() override {
    return opencl::create_stream(context_.get(), device_, uses_clblast_);
  }
  std::unique_ptr<gpu::Marker> create_marker(bool /*is_timed*/) override {
    return opencl::create_marker();
  }

 private:
  Status build(const OwnedProgram& program) const {
    return api().build(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
  }

  // The kernel holds on to its program.
  static std::shared_ptr<const gpu::Function> function_of(const OwnedProgram& program) {
    auto function = std::make_shared<Function>();
    function->kernel.reset(
        create(api().create_kernel, program.get(), std::string(gpu::kEntryPoint).c_str()));
    return function;
  }

  static std::string binary_of(const OwnedProgram& program) {
    try {
      std::string binary(query<size_t>(api().program_info, program.get(), kProgramBinarySizes), 0);
      char* bytes = binary.data();
      if (!binary.empty()) {
        call(api().program_info, program.get(), kProgramBinaries, sizeof(bytes),
             static_cast<void*>(&bytes), nullptr);
      }
      return binary;
    } catch (const Error&) {
      return {};
    }
  }

  DeviceId device_;
  const std::string options_;
  const gpu::DriverInfo info_;
  const bool uses_clblast_;
  OwnedContext context_;
  std::mutex housekeeping_mutex_;
  OwnedQueue housekeeping_;
};

// A driver that has nothing to list says so with an error.
template <class T, class List>
std::vector<T> list_of(List list) {
  uint32_t count = 0;
  if (list(0, nullptr, &count) != kSuccess) return {};
  std::vector<T> items(count);
  if (count == 0 || list(count, items.data(), nullptr) != kSuccess) return {};
  return items;
}

bool is_usable(DeviceId device) {
  // "OpenCL 1.2 ...", which sorts as text.
  return property<uint32_t>(device, kDeviceAvailable) != 0 &&
         property<uint32_t>(device, kDeviceHasCompiler) != 0 &&
         property<std::string>(device, kDeviceVersion) >= "OpenCL 1.2";
}

// In the order in which devices are numbered.
enum Kind : uint8_t { kGpu, kAccelerator, kCpu, kKinds };

Kind kind_of(DeviceId device) {
  const auto type = property<uint64_t>(device, kDeviceType);
  if ((type & kTypeGpu) != 0) return kGpu;
  return (type & kTypeCpu) != 0 ? kCpu : kAccelerator;
}

std::string description_of(PlatformId platform, DeviceId device) {
  return fmt::format("{}, {} ({})", property<std::string>(device, kDeviceName),
                     gpu::memory_text(property<uint64_t>(device, kDeviceMemorySize)),
                     query<std::string>(api().platform_info, platform, kPlatformName));
}

}  // namespace

std::vector<gpu::FoundDevice> find_devices() {
  try {
    api();
  } catch (const Error& error) {
    throw error.within("OpenCL is not installed");
  }
  const std::vector<PlatformId> platforms = list_of<PlatformId>(api().platforms);
  if (platforms.empty()) {
    fail(ErrorKind::kDevice,
         "no OpenCL driver is installed; install the GPU vendor's, or PoCL to run on the CPU");
  }
  std::array<std::vector<gpu::FoundDevice>, kKinds> by_kind;
  std::string unusable = "none runs OpenCL 1.2 with a compiler";
  for (PlatformId platform : platforms) {
    const auto list = [&](uint32_t size, DeviceId* ids, uint32_t* count) {
      return api().devices(platform, kTypeAll, size, ids, count);
    };
    for (DeviceId device : list_of<DeviceId>(list)) {
      // One broken driver must not hide the others.
      try {
        if (!is_usable(device)) continue;
        by_kind[kind_of(device)].push_back({description_of(platform, device), [=] {
                                              return std::make_unique<Driver>(platform, device);
                                            }});
      } catch (const Error& error) {
        unusable = error.what();
      }
    }
  }
  std::vector<gpu::FoundDevice> found;
  for (const auto& kind : by_kind) found.insert(found.end(), kind.begin(), kind.end());
  if (found.empty()) fail(ErrorKind::kDevice, "the OpenCL drivers have no device: {}", unusable);
  return found;
}

gpu::Platform& platform() {
  static auto* const platform = new gpu::Platform("opencl", find_devices);
  return *platform;
}

}  // namespace oarlock::opencl
