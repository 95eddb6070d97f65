// Kernels that walk along one axis: arg-reduction and running totals. Where the axis is not the
// last, they take a band of adjacent lines at once, so that memory is read in order.
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/selection/selection.h"
#include "backends/reference/elements.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBandWidth = 256;

// `width` adjacent lines, whose elements lie `step` apart in the order in which they are visited.
struct Band {
  int64_t length;
  int64_t step;
  int64_t width;
};

// The pointers are to the first elements visited.
using BandLoop = void (*)(const Band& band, const void* input, void* output);

// Whether `value` takes over from an earlier `leader`.
template <bool kLargest, class T>
bool beats(T value, T leader) {
  return int{!(kLargest ? value <= leader : value >= leader)} & int{!std::isnan(leader)};
}

template <bool kLargest, class T>
int64_t find_in_line(const T* x, int64_t length, int64_t step) {
  T leader = x[0];
  int64_t position = 0;
  for (int64_t i = 1; i < length; ++i) {
    if (kLargest ? x[i * step] <= leader : x[i * step] >= leader) [[likely]] {
      continue;
    }
    if (std::isnan(leader)) break;
    leader = x[i * step];
    position = i;
  }
  return position;
}

constexpr int64_t kLanes = 16;

// A fixed number of lines, and no branch, so that the compiler vectorises it.
template <bool kLargest, class T>
void find_in_lanes(const T* x, int32_t length, int64_t step, int64_t* positions) {
  T leaders[kLanes];
  int32_t found[kLanes] = {};
  std::copy_n(x, kLanes, leaders);
  for (int32_t i = 1; i < length; ++i) {
    for (int64_t j = 0; j < kLanes; ++j) {
      const T value = x[i * step + j];
      const bool takes_over = beats<kLargest>(value, leaders[j]);
      found[j] += (i - found[j]) & -int32_t{takes_over};
      leaders[j] = takes_over ? value : leaders[j];
    }
  }
  std::copy_n(found, kLanes, positions);
}

template <bool kLargest, class T>
void find_extremes(const Band& band, const void* input, void* output) {
  const auto [length, step, width] = band;
  const auto* x = static_cast<const T*>(input);
  auto* positions = static_cast<int64_t*>(output);
  int64_t line = 0;
  for (; line + kLanes <= width && length <= INT32_MAX; line += kLanes) {
    find_in_lanes<kLargest>(x + line, static_cast<int32_t>(length), step, positions + line);
  }
  for (; line < width; ++line) positions[line] = find_in_line<kLargest>(x + line, length, step);
  for (int64_t j = 0; j < width && step < 0; ++j) positions[j] = length - 1 - positions[j];
}

// Floats are summed in their own type and in order, as other runtimes do it. Models that take the
// sine of a long sum depend on that rounding.
template <bool kProduct, bool kExclusive, class T>
void accumulate(const Band& band, const void* input, void* output) {
  const auto [length, step, width] = band;
  const auto* x = static_cast<const T*>(input);
  auto* y = static_cast<T*>(output);
  const auto combine = [](T total, T value) { return kProduct ? total * value : total + value; };
  for (int64_t j = 0; j < width; ++j) y[j] = kExclusive ? T{kProduct ? 1 : 0} : x[j];
  const int64_t lag = kExclusive ? 1 : 0;
  if (width == 1) {
    T total = y[0];
    for (int64_t i = 1; i < length; ++i) y[i * step] = total = combine(total, x[(i - lag) * step]);
    return;
  }
  for (int64_t i = 1; i < length; ++i) {
    for (int64_t j = 0; j < width; ++j) {
      y[i * step + j] = combine(y[(i - 1) * step + j], x[(i - lag) * step + j]);
    }
  }
}

template <class T>
BandLoop accumulating_loop(bool product, bool exclusive) {
  if (product) return exclusive ? accumulate<true, true, T> : accumulate<true, false, T>;
  return exclusive ? accumulate<false, true, T> : accumulate<false, false, T>;
}

class AlongAxis final : public CpuKernel {
 public:
  AlongAxis(const Operation& op, BandLoop loop, bool backwards)
      : CpuKernel(op.primitive->name),
        axis_(op.attributes.integer("axis")),
        loop_(loop),
        backwards_(backwards) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const auto count = static_cast<double>(shapes.inputs[0].count());
    const int64_t lines = reference::AxisSplit(shapes.inputs[0], axis_).lines();
    split_ = {lines, 0.7 * count, shapes.threads};
    return split_.plan(count);
  }

  void run(const KernelArgs& args) override {
    const reference::AxisSplit from(args.shapes.inputs[0], axis_);
    const reference::AxisSplit to(args.shapes.outputs[0], axis_);
    const size_t input_width = size_of(args.shapes.inputs[0].dtype);
    const size_t output_width = size_of(args.shapes.outputs[0].dtype);
    const auto start = [&](const reference::AxisSplit& split, int64_t outer, int64_t inner) {
      return (outer * split.length + (backwards_ ? split.length - 1 : 0)) * split.inner + inner;
    };
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int) {
      int64_t outer = begin / from.inner;
      int64_t inner = begin % from.inner;
      while (begin < end) {
        const int64_t width = std::min({kBandWidth, end - begin, from.inner - inner});
        loop_({from.length, backwards_ ? -from.inner : from.inner, width},
              args.in(0) + start(from, outer, inner) * input_width,
              args.out() + start(to, outer, inner) * output_width);
        begin += width;
        inner += width;
        if (inner < from.inner) continue;
        inner = 0;
        ++outer;
      }
    });
  }

 private:
  int64_t axis_;
  BandLoop loop_;
  bool backwards_;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_arg_reduce(const KernelRequest& request, Isa) {
  const bool largest = request.op.attributes.flag("largest");
  const BandLoop loop = visit_native(request.inputs[0], [&]<class T>(T) -> BandLoop {
    return largest ? find_extremes<true, T> : find_extremes<false, T>;
  });
  return std::make_unique<AlongAxis>(request.op, loop, request.op.attributes.flag("last"));
}

std::unique_ptr<Kernel> create_cumulative(const KernelRequest& request, Isa) {
  const Attributes& attributes = request.op.attributes;
  const DType dtype = request.inputs[0];
  if (attributes.text("kind") == "logsumexp" || size_of(dtype) < 4) return nullptr;
  // Signed integers wrap just as unsigned ones do.
  const bool is_wide = size_of(dtype) == 8;
  auto choose = is_wide ? accumulating_loop<uint64_t> : accumulating_loop<uint32_t>;
  if (is_float(dtype)) choose = is_wide ? accumulating_loop<double> : accumulating_loop<float>;
  const BandLoop loop = choose(attributes.text("kind") == "prod", attributes.flag("exclusive"));
  return std::make_unique<AlongAxis>(request.op, loop, attributes.flag("reverse"));
}

}  // namespace oarlock::cpu
