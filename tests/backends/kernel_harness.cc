#include "tests/backends/kernel_harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/reference/elements.h"
#include "backends/reference/reference.h"
#include "base/element.h"
#include "base/math.h"
#include "base/text.h"
#include "core/memory_space.h"
#include "core/strings.h"

namespace oarlock::test {
namespace {

constexpr std::byte kPoison{0xff};  // NaN in every common float type.

std::vector<int64_t> shuffled(int64_t count, Random& random) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[random.integer(0, i)]);
  return order;
}

// Memory that ends, as nearly as its alignment allows, at a page that cannot be touched.
class FencedBuffer final : public Buffer {
 public:
  FencedBuffer(size_t size, size_t alignment)
      : Buffer(nullptr, 0),
        page_(sysconf(_SC_PAGESIZE)),
        usable_(round_up(static_cast<int64_t>(size + alignment), page_)) {
    void* mapping =
        mmap(nullptr, usable_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OARLOCK_ASSERT(mapping != MAP_FAILED);
    begin_ = static_cast<std::byte*>(mapping) + page_;
    protect(PROT_READ | PROT_WRITE);
    std::memset(begin_, std::to_integer<int>(kPoison), usable_);
    point_at(begin_ + (usable_ - size) / alignment * alignment, size);
  }
  ~FencedBuffer() override { munmap(begin_ - page_, usable_ + 2 * page_); }

  void protect(int access) { OARLOCK_ASSERT(mprotect(begin_, usable_, access) == 0); }
  bool margins_are_intact() const {
    const auto is_poison = [](std::byte value) { return value == kPoison; };
    return std::all_of(begin_, host(), is_poison) &&
           std::all_of(host() + size(), begin_ + usable_, is_poison);
  }

 private:
  int64_t page_;
  size_t usable_;
  std::byte* begin_;
};

// A read-only copy of just the memory that the tensor spans.
Tensor fenced_input(const Tensor& tensor) {
  const auto width = static_cast<int64_t>(size_of(tensor.dtype()));
  int64_t first = 0;
  int64_t end = tensor.count() > 0 ? width : 0;
  for (int axis = 0; axis < tensor.rank() && tensor.count() > 0; ++axis) {
    const int64_t reach = (tensor.layout.dim(axis) - 1) * tensor.layout.stride(axis) * width;
    (reach < 0 ? first : end) += reach;
  }
  auto* buffer = new FencedBuffer(end - first, width);
  Tensor copy{tensor.layout, Ref<Buffer>(buffer), static_cast<size_t>(-first)};
  std::copy_n(tensor.data() + first, end - first, buffer->host());
  buffer->protect(PROT_READ);
  return copy;
}

// Copies of fenced buffers on a device, each between two margins.
class Mirror {
 public:
  explicit Mirror(TestDevice& device) : device_(device) {}

  // The margin in front leaves the slice aligned to `alignment` and no more.
  BufferSlice add(const BufferSlice& slice, size_t alignment, bool is_written) {
    const size_t before = device_.is_watched() ? 0 : kMargin + alignment;
    const size_t after = device_.is_watched() ? 0 : kMargin;
    std::vector bytes(before + slice.buffer->size() + after, kPoison);
    if (bytes.empty()) return {};
    std::copy_n(slice.buffer->host(), slice.buffer->size(), bytes.data() + before);
    const Ref<Buffer> copy = device_.allocate(bytes.size());
    if (!is_written || !device_.is_watched()) copy->space()->write(*copy, 0, bytes);
    copies_.push_back({copy, is_written ? slice.buffer : nullptr, before});
    return {copy.get(), before + slice.offset};
  }

  void copy_back() const {
    for (const auto& [copy, original, before] : copies_) {
      if (!original) continue;
      std::vector<std::byte> bytes(copy->size());
      copy->space()->read(*copy, 0, bytes);
      std::copy_n(bytes.data() + before, original->size(), original->host());
      std::fill_n(bytes.data() + before, original->size(), kPoison);
      OARLOCK_ASSERT(std::ranges::count(bytes, kPoison) == std::ssize(bytes));
    }
  }

 private:
  static constexpr size_t kMargin = 256;

  struct Copy {
    Ref<Buffer> copy;
    Buffer* original;  // Null if it is only read.
    size_t before;
  };

  TestDevice& device_;
  std::vector<Copy> copies_;
};

void run_on(TestDevice& device, Kernel& kernel, const KernelArgs& args) {
  Mirror mirror(device);
  std::vector<BufferSlice> inputs;
  std::vector<BufferSlice> outputs;
  for (const Layout& layout : args.shapes.inputs) {
    inputs.push_back(mirror.add(args.inputs[inputs.size()], size_of(layout.dtype), false));
  }
  for (const Layout& layout : args.shapes.outputs) {
    outputs.push_back(mirror.add(args.outputs[outputs.size()], size_of(layout.dtype), true));
  }
  const BufferSlice scratch = mirror.add(args.scratch, kBufferAlignment, true);
  device.run(kernel, {args.shapes, inputs, outputs, scratch, args.parallel, args.strings});
  mirror.copy_back();
}

class ShuffledParallel final : public Parallel {
 public:
  ShuffledParallel(int threads, Random& random) : threads_(threads), random_(random) {}

  void for_each(int64_t tiles, Body body) override {
    OARLOCK_ASSERT(!is_nested_);
    is_nested_ = true;
    for (const int64_t tile : shuffled(tiles, random_)) {
      body(tile, static_cast<int>(random_.integer(0, threads_ - 1)));
    }
    is_nested_ = false;
  }
  void check_stop() override {}

 private:
  int threads_;
  Random& random_;
  bool is_nested_ = false;
};

std::string describe(const Tensor& tensor) {
  const Layout& layout = tensor.layout;
  return fmt::format("{}{}{}", name_of(layout.dtype), to_string(layout.shape),
                     layout.is_dense() ? "" : " by " + to_string(layout.strides));
}

std::vector<double> values_of(const Tensor& dense) {
  std::vector<double> values(dense.count());
  reference::convert(dense.dtype(), dense.data(), DType::kFloat64, values.data(), values.size());
  return values;
}

template <class T, class Agree>
testing::AssertionResult all_agree(const std::vector<T>& actual, const std::vector<T>& expected,
                                   Agree agree) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (agree(actual[i], expected[i])) continue;
    return testing::AssertionFailure()
           << fmt::format("element {} is {} instead of {}", i, actual[i], expected[i]);
  }
  return testing::AssertionSuccess();
}

}  // namespace

uint64_t Random::bits() {  // SplitMix64.
  uint64_t z = state_ += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

int64_t Random::integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

Tensor Random::tensor(DType dtype, Shape shape) {
  if (dtype == DType::kString) {
    std::vector<std::string> strings(product(shape));
    for (std::string& text : strings) text.assign(integer(0, 2), pick({'a', 'b', 'c'}));
    return make_string_tensor(std::move(shape), std::move(strings));
  }
  const double reach = is_float(dtype) ? 1 : 100;
  return tensor(dtype, std::move(shape), std::max(-reach, lowest_finite(dtype)),
                std::min(reach, max_finite(dtype)));
}

Tensor Random::tensor(DType dtype, Shape shape, double low, double high) {
  Tensor result = Tensor::allocate(dtype, std::move(shape));
  std::vector<double> values(result.count());
  const bool is_real = is_float(dtype);
  for (double& value : values) value = is_real ? real(low, high) : std::floor(real(low, high + 1));
  reference::convert(DType::kFloat64, values.data(), dtype, result.data(), values.size());
  return result;
}

Tensor Random::with_special_values(const Tensor& tensor, double chance) {
  Tensor result = tensor.clone();
  const DType dtype = tensor.dtype();
  for (int64_t i = 0; i < result.count() && dtype != DType::kString; ++i) {
    if (real(0, 1) >= chance) continue;
    const auto value = pick<double>({NAN, INFINITY, -INFINITY, 0.0, -0.0, 1, -1});
    store_double(dtype, result.data() + i * size_of(dtype), value, !is_float(dtype));
  }
  return result;
}

Tensor Random::strided(const Tensor& tensor) {
  const Tensor dense = tensor.clone();
  Layout layout = dense.layout;
  int64_t extent = 1;
  int64_t origin = 0;
  for (const int64_t axis : shuffled(layout.rank(), *this)) {
    const int64_t stride = extent + pick({0, 0, 1, 3});
    const int64_t reach = stride * std::max<int64_t>(layout.shape[axis] - 1, 0);
    const bool reversed = integer(0, 4) == 0;
    layout.strides[axis] = reversed ? -stride : stride;
    origin += reversed ? reach : 0;
    extent += reach;
  }
  // The strings stay those of `dense`, so the result keeps it alive.
  const size_t width = size_of(layout.dtype);
  const auto storage = std::make_shared<std::pair<Tensor, std::vector<std::byte>>>(
      dense, std::vector(extent * width, kPoison));
  Tensor result{layout, Buffer::borrow(storage->second.data(), extent * width, storage),
                origin * width};
  Shape index(layout.rank());
  for (int64_t i = 0; i < dense.count(); ++i, reference::next_index(index, layout.shape)) {
    const int64_t offset = reference::broadcast_offset(layout, index) * static_cast<int64_t>(width);
    std::memcpy(result.data() + offset, dense.data() + i * width, width);
  }
  return result;
}

testing::AssertionResult tensors_match(const Tensor& actual, const Tensor& expected,
                                       double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << describe(actual) << " instead of " << describe(expected);
  }
  const Tensor got = actual.clone();
  const Tensor wanted = expected.clone();
  if (got.dtype() == DType::kString) {
    return all_agree(strings_of(got), strings_of(wanted), std::equal_to());
  }
  if (std::memcmp(got.data(), wanted.data(), got.layout.bytes()) == 0) {
    return testing::AssertionSuccess();
  }
  if (!is_float(got.dtype())) {
    const auto result = all_agree(got.to_ints(), wanted.to_ints(), std::equal_to());
    return result ? testing::AssertionFailure() << "an element has stray high bits" : result;
  }
  const std::vector<double> values = values_of(wanted);
  double scale = 0;
  for (const double value : values) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  return all_agree(values_of(got), values, [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * scale;
  });
}

std::vector<Tensor> KernelChecker::run(const std::vector<Tensor>& inputs,
                                       const std::vector<int64_t>& dims,
                                       const std::vector<Layout>& outputs, int threads) {
  std::vector<Tensor> tensors;
  for (const Tensor& input : inputs) {
    OARLOCK_ASSERT(input.layout.is_dense() || op_.primitive->takes_strides(tensors.size()));
    tensors.push_back(fenced_input(input));
  }
  std::vector<FencedBuffer*> written;
  for (const Layout& output : outputs) {
    written.push_back(new FencedBuffer(output.bytes(), size_of(output.dtype)));
    tensors.push_back({output, Ref<Buffer>(written.back()), 0});
  }
  std::vector<DType> dtypes;
  std::vector<Layout> layouts;
  std::vector<BufferSlice> slices;
  for (const Tensor& tensor : tensors) {
    dtypes.push_back(tensor.dtype());
    layouts.push_back(tensor.layout);
    slices.push_back({tensor.buffer.get(), tensor.offset});
  }
  const auto in = [&](const auto& all) { return std::span(all).first(inputs.size()); };
  const auto out = [&](const auto& all) { return std::span(all).subspan(inputs.size()); };

  if (!kernel_) kernel_ = factory_({op_, in(dtypes), out(dtypes)});
  if (!kernel_) fail(ErrorKind::kInternal, "the factory has no kernel for this request");
  StringPool strings;
  if (std::ranges::any_of(outputs, [](const Layout& output) { return output.count() > 0; })) {
    const KernelShapes shapes{in(layouts), out(layouts), dims, threads};
    written.push_back(new FencedBuffer(kernel_->prepare(shapes).scratch_bytes, kBufferAlignment));
    const Ref<Buffer> scratch(written.back());
    ShuffledParallel parallel(threads, random_);
    const KernelArgs args{shapes, in(slices), out(slices), {scratch.get(), 0}, parallel, strings};
    if (device_) {
      run_on(*device_, *kernel_, args);
    } else {
      kernel_->run(args);
    }
    for (const FencedBuffer* buffer : written) OARLOCK_ASSERT(buffer->margins_are_intact());
  }
  std::vector<Tensor> results;
  for (const Tensor& output : out(tensors)) results.push_back(output.clone());
  return results;
}

testing::AssertionResult KernelChecker::matches_reference(const std::vector<Tensor>& inputs,
                                                          const std::vector<int64_t>& dims,
                                                          double tolerance) {
  return matches(reference::evaluate(op_, inputs, dims), inputs, dims, tolerance);
}

testing::AssertionResult KernelChecker::matches(const std::vector<Tensor>& expected,
                                                const std::vector<Tensor>& inputs,
                                                const std::vector<int64_t>& dims,
                                                double tolerance) {
  std::vector<Layout> layouts;
  for (const Tensor& output : expected) layouts.push_back(output.layout);
  for (const int threads : {1, 3}) {
    if (device_ && threads > 1) break;
    const std::vector<Tensor> actual = run(inputs, dims, layouts, threads);
    for (size_t i = 0; i < expected.size(); ++i) {
      testing::AssertionResult result = tensors_match(actual[i], expected[i], tolerance);
      if (result) continue;
      return result << fmt::format(" in output {} of {}({}; {}; dims {}) on {} threads", i,
                                   kernel_name(), join(inputs, ", ", describe),
                                   to_string(op_.attributes), to_string(std::span(dims)), threads);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace oarlock::test
