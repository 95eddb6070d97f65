#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/layers/layers.h"
#include "backends/cpu/simd/layer_loops.h"
#include "backends/reference/taps.h"

namespace oarlock::cpu {
namespace {

// Rough costs, in nanoseconds.
constexpr double kFindTapCost = 5;
constexpr double kTapElementCost = 0.1;

class ResampleKernel final : public CpuKernel {
 public:
  ResampleKernel(const Operation& op, Isa isa)
      : CpuKernel("resample"),
        loops_(layer_loops(isa)),
        axis_(static_cast<int>(op.attributes.integer("axis"))) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    tables_.taps = shapes.inputs[2].dim(0);
    tables_.positions = y.dim(axis_);
    tables_.length = shapes.inputs[0].dim(axis_);
    tables_.inner = y.count(axis_ + 1, y.rank());
    const double terms = static_cast<double>(y.count()) * static_cast<double>(tables_.taps);
    split_ = WorkSplit(y.count(0, axis_ + 1), terms * 2 * kTapElementCost, shapes.threads);
    return split_.plan(2 * terms);
  }

  void run(const KernelArgs& args) override {
    tables_.first = args.in<int32_t>(1);
    tables_.weights = args.in<float>(2);
    const ResampleTables& t = tables_;
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t outer = begin / t.positions; outer * t.positions < end; ++outer) {
        const int64_t start = outer * t.positions;
        loops_.resample(t, args.in<float>(0) + outer * t.length * t.inner,
                        args.out<float>() + start * t.inner, std::max<int64_t>(begin - start, 0),
                        std::min(end - start, t.positions));
      }
    });
  }

 private:
  const LayerLoops& loops_;
  int axis_;
  ResampleTables tables_{};
  WorkSplit split_;
};

// What the kernels share that find taps for each pixel of their result.
class TapKernel : public CpuKernel {
 protected:
  TapKernel(std::string_view name, Isa isa) : CpuKernel(name), loops_(layer_loops(isa)) {}

  KernelPlan plan_for(const KernelShapes& shapes, double typical_taps) {
    const Layout& y = shapes.outputs[0];
    const int64_t pixels = y.count(0, y.rank() - 1);
    const double terms = static_cast<double>(y.count()) * typical_taps;
    const double finding = static_cast<double>(pixels) * typical_taps * kFindTapCost;
    split_ = WorkSplit(pixels, finding + terms * kTapElementCost, shapes.threads);
    if (std::ssize(workers_) < split_.workers()) workers_.resize(split_.workers());
    return split_.plan(2 * terms);
  }

  // `find(pixel, taps)` fills in the taps of a pixel of the result, and gives the image they are
  // in.
  template <class Find>
  void combine_taps(const KernelArgs& args, LayerLoops::Combine combine, const Find& find) {
    const Layout& x = args.shapes.inputs[0];
    const int64_t image_size = x.count(1, x.rank());
    const int64_t channels = x.dim(-1);
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int worker) {
      reference::Taps<float>& taps = workers_[worker].taps;
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        const float* image = args.in<float>(0) + find(pixel, taps) * image_size;
        combine(image, channels, taps.pixels.data(), taps.weights.data(), std::ssize(taps),
                args.out<float>() + pixel * channels);
      }
    });
  }

  const LayerLoops& loops_;

 private:
  // On a cache line of its own.
  struct alignas(kBufferAlignment) Worker {
    reference::Taps<float> taps;
  };

  WorkSplit split_;
  std::vector<Worker> workers_;
};

class SampleKernel final : public TapKernel {
 public:
  SampleKernel(const Operation& op, Isa isa) : TapKernel("sample", isa), sampler_(op) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    return plan_for(shapes, std::exp2(shapes.inputs[0].rank() - 2));
  }

  void run(const KernelArgs& args) override {
    const Shape& shape = args.shapes.inputs[0].shape;
    const std::span<const int64_t> sizes(shape.begin() + 1, shape.end() - 1);
    const int64_t points = args.shapes.inputs[1].dim(1);
    combine_taps(args, loops_.weighted_sum, [&](int64_t point, reference::Taps<float>& taps) {
      sampler_.find_taps(sizes, args.in<float>(1) + point * sizes.size(), taps);
      return point / points;
    });
  }

 private:
  reference::PointSampler sampler_;
};

class BoxPoolKernel final : public TapKernel {
 public:
  BoxPoolKernel(const Operation& op, Isa isa) : TapKernel("box_pool", isa), sampler_(op) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    constexpr double kTypicalTaps = 16;
    return plan_for(shapes, kTypicalTaps);
  }

  void run(const KernelArgs& args) override {
    const Layout& x = args.shapes.inputs[0];
    const int64_t bins = args.shapes.outputs[0].count(1, 3);
    const auto* boxes = args.in<float>(1);
    const auto* images = args.in<int64_t>(2);
    for (int64_t box = 0; box < args.shapes.inputs[1].dim(0); ++box) {
      reference::BoxSampler::check(boxes + 4 * box, images[box], x.dim(0));
    }
    const auto combine = sampler_.takes_max() ? loops_.weighted_max : loops_.weighted_sum;
    combine_taps(args, combine, [&](int64_t bin, reference::Taps<float>& taps) {
      sampler_.find_taps(x.dim(1), x.dim(2), boxes + 4 * (bin / bins), bin % bins, taps);
      return images[bin / bins];
    });
  }

 private:
  reference::BoxSampler sampler_;
};

}  // namespace

std::unique_ptr<Kernel> create_resample(const KernelRequest& request, Isa isa) {
  return create_for_float32<ResampleKernel>(request, isa);
}

std::unique_ptr<Kernel> create_sample(const KernelRequest& request, Isa isa) {
  return create_for_float32<SampleKernel>(request, isa);
}

std::unique_ptr<Kernel> create_box_pool(const KernelRequest& request, Isa isa) {
  return create_for_float32<BoxPoolKernel>(request, isa);
}

}  // namespace oarlock::cpu
