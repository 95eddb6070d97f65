#include <algorithm>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/stop_meter.h"
#include "backends/reference/taps.h"

namespace oarlock::reference {
namespace {

// Each channel of the weighted pixels of `image`: their sum, or their greatest.
template <class T>
void combine(const Taps<T>& taps, bool takes_max, const T* image, int64_t channels, T* result) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    double total = 0;
    for (size_t i = 0; i < taps.size(); ++i) {
      const double term = double{taps.weights[i]} * image[taps.pixels[i] * channels + channel];
      total = !takes_max ? total + term : i == 0 ? term : std::max(total, term);
    }
    result[channel] = static_cast<T>(total);
  }
}

// Coordinates keep their own type, whose rounding decides which elements they reach.
template <class T>
void sample(const Operation& op, const KernelArgs& args) {
  const Layout& x = args.shapes.inputs[0];
  const Layout& y = args.shapes.outputs[0];
  const std::span<const int64_t> sizes(x.shape.begin() + 1, x.shape.end() - 1);
  const PointSampler sampler(op);
  Taps<T> taps;
  StopMeter meter(args.parallel);
  for (int64_t point = 0; point < y.count(0, 2); ++point) {
    sampler.find_taps(sizes, args.in<T>(1) + point * sizes.size(), taps);
    meter.advance(std::ssize(taps.pixels) * y.dim(2));
    combine(taps, false, args.in<T>(0) + point / y.dim(1) * x.count(1, x.rank()), y.dim(2),
            args.out<T>() + point * y.dim(2));
  }
}

template <class T>
void box_pool(const Operation& op, const KernelArgs& args) {
  const Layout& x = args.shapes.inputs[0];
  const Layout& y = args.shapes.outputs[0];
  const BoxSampler sampler(op);
  Taps<T> taps;
  T* result = args.out<T>();
  for (int64_t index = 0; index < y.dim(0); ++index) {
    const T* box = args.in<T>(1) + 4 * index;
    const int64_t image = args.in<int64_t>(2)[index];
    BoxSampler::check(box, image, x.dim(0));
    for (int64_t bin = 0; bin < y.count(1, 3); ++bin, result += y.dim(3)) {
      args.parallel.check_stop();
      sampler.find_taps(x.dim(1), x.dim(2), box, bin, taps);
      combine(taps, sampler.takes_max(), args.in<T>(0) + image * x.count(1, 4), y.dim(3), result);
    }
  }
}

}  // namespace

void run_resample(const Operation& op, const KernelArgs& args) {
  const AxisSplit from(args.shapes.inputs[0], op.attributes.integer("axis"));
  const AxisSplit to(args.shapes.outputs[0], op.attributes.integer("axis"));
  const std::vector<double> x = read_input(args, 0);
  const std::vector<int64_t> first = read_input<int64_t>(args, 1);
  const std::vector<double> weights = read_input(args, 2);
  std::vector<double> y(args.shapes.outputs[0].count());
  StopMeter meter(args.parallel);
  for (int64_t line = 0; line < to.lines(); ++line) {
    meter.advance(std::ssize(weights));
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      if (weights[i] == 0) continue;
      const int64_t position = i % to.length;
      const int64_t index =
          std::clamp<int64_t>(first[position] + i / to.length, 0, from.length - 1);
      y[to.offset(line, position)] += weights[i] * x[from.offset(line, index)];
    }
  }
  write_output(args, y);
}

void run_sample(const Operation& op, const KernelArgs& args) {
  if (args.shapes.inputs[0].dtype == DType::kFloat64) return sample<double>(op, args);
  sample<float>(op, args);
}

void run_box_pool(const Operation& op, const KernelArgs& args) {
  if (args.shapes.inputs[0].dtype == DType::kFloat64) return box_pool<double>(op, args);
  box_pool<float>(op, args);
}

}  // namespace oarlock::reference
