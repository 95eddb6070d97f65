#include <bit>

#include "backends/cuda/cuda.h"
#include "backends/cuda/function.h"
#include "backends/cuda/nvrtc.h"
#include "backends/cuda/stream.h"
#include "backends/gpu/device/environment.h"

namespace oarlock::cuda {
namespace {

using gpu::Allocation;
using gpu::MemoryKind;

constexpr int32_t kDlpackCuda = 2;

int attribute(int device, int name) { return get<int>(api().device_attribute, name, device); }

int capability_of(int device) {
  return 10 * attribute(device, kCapabilityMajor) + attribute(device, kCapabilityMinor);
}

std::string model_of(int device) {
  std::array<char, 256> name{};
  call(api().device_name, name.data(), static_cast<int>(name.size()) - 1, device);
  return name.data();
}

gpu::DriverInfo describe(int ordinal, int device, const std::string& architecture) {
  gpu::DriverInfo info;
  info.capabilities.dialect = gpu::Dialect::kCuda;
  // So many fit on any multiprocessor, whatever registers they use.
  info.capabilities.most_threads = 256;
  info.capabilities.local_bytes = attribute(device, kSharedBytesPerBlock);
  info.capabilities.compute_units = attribute(device, kMultiprocessorCount);
  info.binary_key = fmt::format("cuda\n{}\n{}\n{}", model_of(device), driver_version(),
                                compiler_identity(architecture));
  info.largest_allocation = info.memory_bytes = get<size_t>(api().device_memory, device);
  info.shares_allocations = true;
  info.dlpack_device = {kDlpackCuda, ordinal};
  return info;
}

// The context that CUDA's runtime uses too, so addresses mean the same to PyTorch.
class PrimaryContext {
 public:
  explicit PrimaryContext(int device)
      : device_(device), context_(get<Context>(api().retain_context, device)) {}
  ~PrimaryContext() { api().release_context(device_); }
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;

  operator Context() const { return context_; }

 private:
  int device_;
  Context context_;
};

class Driver final : public gpu::Driver {
 public:
  Driver(int ordinal, int device)
      : ordinal_(ordinal),
        architecture_(architecture_for(capability_of(device))),
        info_(describe(ordinal, device, architecture_)),
        uses_graphs_(gpu::switch_from_environment("OARLOCK_CUDA_GRAPHS", true)),
        context_(device),
        blas_(context_, capability_of(device)) {}

  const gpu::DriverInfo& info() const override { return info_; }

  Allocation allocate(MemoryKind kind, size_t size) override {
    const Current current(context_);
    Address address = 0;
    void* host = nullptr;
    const Status status = kind == MemoryKind::kDevice ? api().allocate(&address, size)
                                                      : api().allocate_pinned(&host, size, 0);
    if (status == kOutOfMemory) return {};
    check("allocating a buffer", status);
    return {host ? std::bit_cast<gpu::Handle>(host) : address, static_cast<std::byte*>(host)};
  }

  void free(MemoryKind kind, const Allocation& allocation) noexcept override {
    if (kind == MemoryKind::kDevice) return release(context_, api().free, allocation.handle);
    release(context_, api().free_pinned, allocation.host);
  }

  void adopt(gpu::Handle address, size_t size) override {
    if (size == 0) return;
    const Current current(context_);
    for (const Address byte : {address, address + size - 1}) {
      int ordinal = -1;
      if (api().pointer_attribute(&ordinal, kPointerDeviceOrdinal, byte) != kSuccess ||
          ordinal != ordinal_)
        fail(ErrorKind::kInput, "the tensor's memory is not on cuda:{}, as it claims", ordinal_);
    }
    call(api().finish_stream, std::bit_cast<StreamId>(kLegacyStream));
  }

  gpu::Built compile(const std::string& source) override {
    std::string binary = cuda::compile(source, architecture_);
    return {function_of(binary), std::move(binary)};
  }

  std::shared_ptr<const gpu::Function> load(const std::string& binary) override {
    try {
      return function_of(binary);
    } catch (const Error&) {
      return nullptr;
    }
  }

  std::unique_ptr<gpu::Stream> create_stream() override {
    return cuda::create_stream(context_, blas_, uses_graphs_);
  }
  std::unique_ptr<gpu::Marker> create_marker(bool is_timed) override {
    return cuda::create_marker(context_, is_timed);
  }

 private:
  std::shared_ptr<const gpu::Function> function_of(const std::string& binary) const {
    const Current current(context_);
    auto function = std::make_shared<Function>();
    function->module = {context_, get<ModuleId>(api().load_module, binary.data())};
    function->id = get<FunctionId>(api().function, function->module.get(),
                                   std::string(gpu::kEntryPoint).c_str());
    return function;
  }

  const int ordinal_;
  const std::string architecture_;
  const gpu::DriverInfo info_;
  const bool uses_graphs_;
  const PrimaryContext context_;
  BlasLibrary blas_;
};

}  // namespace

std::vector<gpu::FoundDevice> find_devices() {
  try {
    call(api().initialize, 0U);
  } catch (const Error& error) {
    throw error.within("there is no working NVIDIA driver");
  }
  std::vector<gpu::FoundDevice> found;
  const int count = get<int>(api().device_count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const int device = get<int>(api().device, ordinal);
    found.push_back({fmt::format("{}, {} (sm_{})", model_of(device),
                                 gpu::memory_text(get<size_t>(api().device_memory, device)),
                                 capability_of(device)),
                     [=] { return std::make_unique<Driver>(ordinal, device); }});
  }
  return found;
}

gpu::Platform& platform() {
  static auto* const platform = new gpu::Platform("cuda", find_devices);
  return *platform;
}

}  // namespace oarlock::cuda
