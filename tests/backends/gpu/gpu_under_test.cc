#include "tests/backends/gpu/gpu_under_test.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/cuda.h"
#include "backends/gpu/device/gpu_device.h"
#include "backends/gpu/kernels/kernels.h"
#include "backends/opencl/opencl.h"
#include "backends/reference/reference.h"
#include "program/primitives/math.h"
#include "program/primitives/window.h"

namespace oarlock::test {
namespace {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value && *value ? value : otherwise;
}

gpu::GpuDevice& open_device() {
  const std::string name = variable("OARLOCK_TEST_DEVICE", "opencl:0");
  const size_t colon = name.find(':');
  const std::string backend = name.substr(0, colon);
  const size_t index = colon == std::string::npos ? 0 : std::stoul(name.substr(colon + 1));
  if (backend == "cuda") return cuda::platform().open(index);
  if (backend == "opencl") return opencl::platform().open(index);
  fail(ErrorKind::kDevice, "OARLOCK_TEST_DEVICE is '{}', which is not a GPU", name);
}

gpu::GpuDevice& the_device() {
  static gpu::GpuDevice& device = open_device();
  return device;
}

// One operand of a product, as a tensor on the host.
Tensor download(const gpu::Product& product, const gpu::Matrix& matrix, int64_t rows,
                int64_t columns) {
  OARLOCK_ASSERT(matrix.leading >= (matrix.is_transposed ? rows : columns) &&
                 matrix.batch_stride >= 0);
  const Buffer& source = *matrix.slice.buffer;
  Tensor tensor{
      {product.dtype, {product.batch, rows, columns}, {matrix.batch_stride, matrix.leading, 1}},
      Buffer::allocate(source.size()),
      matrix.slice.offset};
  if (matrix.is_transposed) std::swap(tensor.layout.strides[1], tensor.layout.strides[2]);
  the_device().read(source, 0, {tensor.buffer->host(), source.size()});
  return tensor;
}

class Gpu final : public TestDevice, private gpu::LaunchQueue {
 public:
  explicit Gpu(bool has_library) : has_library_(has_library) {}

  Ref<Buffer> allocate(size_t size) override {
    Ref<Buffer> buffer = the_device().allocator().allocate_exactly(size);
    // Oclgrind confuses a new buffer with a released one that had the same address.
    if (is_watched()) kept_.push_back(buffer);
    return buffer;
  }
  void run(Kernel& kernel, KernelArgs args) override {
    args.queue = this;
    kernel.run(args);
    queue_.finish();
  }
  bool is_watched() const override { return effort() == Effort::kEmulated; }

 private:
  void submit(const Submission&, Worker&, Event&) noexcept override { std::abort(); }
  void launch(const gpu::Launch& launch) override { queue_.launch(launch); }

  // Where the vendor's library is absent or declines, the reference stands in for it.
  bool multiply(const gpu::Product& product) override {
    if (!has_library_) return false;
    OARLOCK_ASSERT(product.batch <= 65'535);
    if (queue_.multiply(product)) return true;
    queue_.finish();
    const auto& [dtype, batch, rows, columns, depth, a, b, c] = product;
    OARLOCK_ASSERT(!c.is_transposed && c.leading == columns && c.batch_stride == rows * columns);
    const std::vector operands{download(product, a, rows, depth),
                               download(product, b, depth, columns)};
    const Tensor result = reference::evaluate({&prim::kMatMul}, operands, {})[0];
    the_device().write(*c.slice.buffer, c.slice.offset, {result.data(), result.layout.bytes()});
    return true;
  }

  bool has_library_;
  gpu::GpuQueue queue_{the_device()};
  std::vector<Ref<Buffer>> kept_;
};

// Never destroyed, like the device.
Gpu& the_gpu(bool has_library) {
  static Gpu& with = *new Gpu(true);
  static Gpu& without = *new Gpu(false);
  return has_library ? with : without;
}

// Roughly how many steps an emulator would take over it.
int64_t work_of(const Operation& op, const std::vector<Tensor>& inputs) {
  int64_t work = 0;
  for (const Tensor& input : inputs) work += 8 * input.count();
  if (op.is(prim::kMatMul) || op.is(prim::kConv)) {
    work +=
        inputs[0].count() / std::max<int64_t>(inputs[0].layout.dim(-1), 1) * inputs[1].count() / 2;
  }
  if (op.attributes.has("columns"))
    work += inputs[0].count() * op.attributes.integer("columns") / 8;
  return work;
}

// It does not ask the kernels what they support, so that they cannot shirk a case unnoticed.
bool is_excused(const Operation& op, const std::vector<Tensor>& inputs) {
  constexpr int64_t kMostEmulatedWork = 20000;
  return std::ranges::count(inputs, DType::kString, &Tensor::dtype) > 0 ||
         (effort() == Effort::kEmulated && work_of(op, inputs) > kMostEmulatedWork);
}

}  // namespace

PretendingBuilder::PretendingBuilder(int compute_units, int most_threads)
    : capabilities_(the_device().builder().capabilities()) {
  capabilities_.compute_units = compute_units;
  capabilities_.most_threads = std::min(capabilities_.most_threads, most_threads);
}

std::shared_ptr<const gpu::Function> PretendingBuilder::build(const std::string& source) {
  ++builds_;
  return the_device().builder().build(source);
}

Subject PretendingBuilder::subject() {
  return {fmt::format("a GPU with {} compute units", capabilities_.compute_units),
          [this](const KernelRequest& request) { return gpu::create_kernel(request, *this); },
          &the_gpu(capabilities_.compute_units == kLarge), is_excused};
}

const std::vector<Subject>& subjects() {
  static PretendingBuilder small(PretendingBuilder::kSmall);
  static PretendingBuilder large(PretendingBuilder::kLarge);
  // Threads meet most on the large one.
  static const std::vector<Subject> all = effort() == Effort::kEmulated
                                              ? std::vector{large.subject()}
                                              : std::vector{small.subject(), large.subject()};
  return all;
}

Effort effort() {
  const std::string name = variable("OARLOCK_TEST_EFFORT", "quick");
  if (name == "full") return Effort::kFull;
  if (name == "quick") return Effort::kFewBuilds;
  if (name == "emulated") return Effort::kEmulated;
  fail(ErrorKind::kInput, "OARLOCK_TEST_EFFORT is '{}', not full, quick or emulated", name);
}

}  // namespace oarlock::test
