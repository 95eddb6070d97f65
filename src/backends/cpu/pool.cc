#include <limits>

#include "backends/cpu/reduction.h"
#include "backends/cpu/window_axes.h"

namespace oarlock::cpu {
namespace {

// An item is one output pixel, and a line is those that differ only along the last spatial axis.
class PoolKernel final : public CpuKernel {
 public:
  PoolKernel(const Attributes& attributes, Isa isa)
      : CpuKernel("pool"),
        is_max_(attributes.text("kind") == "max"),
        is_mean_(attributes.text("kind") == "mean"),
        count_padding_(attributes.flag("count_padding")),
        axes_(window_axes(attributes)),
        loops_(float_reduce_loops(is_max_ ? Combine::kMax : Combine::kSum, isa)),
        reduction_(loops_, is_mean_) {}

  std::string_view name() const override { return global_ ? "pool.global" : "pool"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    global_ = true;
    int64_t taps = 1;
    int64_t lines = 1;
    for (int i = 0; i < std::ssize(axes_); ++i) {
      WindowAxis& axis = axes_[i];
      axis.pad = shapes.dims[i];
      global_ &= output.dim(i + 1) == 1 && axis.pad == 0 && axis.dilation == 1 &&
                 axis.taps == input.dim(i + 1);
      lines = taps;
      taps *= std::min(axis.taps, input.dim(i + 1));
    }
    if (global_) return reduction_.prepare(shapes);
    const double flops = static_cast<double>(output.count()) * static_cast<double>(taps);
    worker_bytes_ = round_up(std::max<int64_t>(lines, 1) * int64_t{sizeof(int64_t)}, 64);
    split_ = WorkSplit(output.count(0, output.rank() - 1), flops * 0.04, shapes.threads);
    return split_.plan(flops, worker_bytes_);
  }

  void run(const KernelArgs& args) override {
    if (global_) return reduction_.run(args);
    const Layout& output = args.shapes.outputs[0];
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int worker) {
      auto* offsets = reinterpret_cast<int64_t*>(args.scratch.host() + worker * worker_bytes_);
      for_each_line(begin, end, output.dim(-2), [&](int64_t line, int64_t first, int64_t last) {
        pool_line(args, find_lines(args.shapes, line, offsets), first, last,
                  args.out<float>() + line * output.dim(-2) * output.dim(-1));
      });
    });
  }

 private:
  // The lines of the input that a line of the output reads.
  struct Lines {
    std::span<const int64_t> offsets;
    double divisor;  // What the outer axes give to that of a mean.
  };

  double mean_taps(const KernelShapes& shapes, size_t axis, int64_t window, Range inside) const {
    if (!count_padding_) return static_cast<double>(inside.size());
    const int64_t end = shapes.inputs[0].shape[axis + 1] + shapes.dims[axes_.size() + axis];
    return static_cast<double>(axes_[axis].taps_within(window, -axes_[axis].pad, end).size());
  }

  Lines find_lines(const KernelShapes& shapes, int64_t line, int64_t* offsets) const {
    const Layout& input = shapes.inputs[0];
    int64_t count = 1;
    double divisor = 1;
    offsets[0] = 0;
    for (int i = static_cast<int>(axes_.size()) - 2; i >= 0 && count > 0; --i) {
      const int64_t window = line % shapes.outputs[0].dim(i + 1);
      line /= shapes.outputs[0].dim(i + 1);
      const Range taps = axes_[i].taps_within(window, 0, input.dim(i + 1));
      divisor *= mean_taps(shapes, i, window, taps);
      // Backwards, so that the offsets so far are overwritten last.
      for (int64_t tap = taps.size() - 1; tap >= 0; --tap) {
        const int64_t offset = axes_[i].position(window, taps.begin + tap) * input.stride(i + 1);
        for (int64_t j = 0; j < count; ++j) offsets[tap * count + j] = offsets[j] + offset;
      }
      count *= taps.size();
    }
    for (int64_t j = 0; j < count; ++j) offsets[j] += line * input.stride(0);
    return {{offsets, offsets + count}, divisor};
  }

  void pool_line(const KernelArgs& args, const Lines& lines, int64_t window, int64_t last,
                 float* y) const {
    const WindowAxis& axis = axes_.back();
    const int64_t width = args.shapes.inputs[0].dim(-2);
    const int64_t channels = args.shapes.inputs[0].dim(-1);
    while (window < last) {
      const Range taps = axis.taps_within(window, 0, width);
      // The windows that lie wholly inside go in one call.
      int64_t count = 1;
      if (taps.size() == axis.taps) {
        count = std::min(last - window,
                         1 + (width - 1 - axis.position(window, axis.taps - 1)) / axis.stride);
      }
      if (taps.size() == 0 || lines.offsets.empty()) {
        std::fill_n(y + window * channels, count * channels,
                    is_max_ ? std::numeric_limits<float>::lowest() : 0);
      } else {
        const double divisor =
            is_mean_ ? lines.divisor * mean_taps(args.shapes, axes_.size() - 1, window, taps) : 1;
        // A step that is never taken may be too long to multiply.
        const WindowRun run{lines.offsets,
                            taps.size(),
                            std::min(axis.dilation, width) * channels,
                            count,
                            std::min(axis.stride, width) * channels,
                            channels};
        loops_.windows(args.in<float>(0) + axis.position(window, taps.begin) * channels, run,
                       divisor, y + window * channels);
      }
      window += count;
    }
  }

  bool is_max_;
  bool is_mean_;
  bool count_padding_;
  std::vector<WindowAxis> axes_;
  ReduceLoops loops_;
  Reduction reduction_;
  bool global_ = false;
  size_t worker_bytes_ = 0;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_pool(const KernelRequest& request, Isa isa) {
  if (request.inputs[0] != DType::kFloat32) return nullptr;
  return std::make_unique<PoolKernel>(request.op.attributes, isa);
}

}  // namespace oarlock::cpu
