#include <utility>

#include "backends/cpu/reduction.h"
#include "backends/cpu/simd/copy_loops.h"
#include "backends/cpu/window_axes.h"
#include "base/element.h"

namespace oarlock::cpu {
namespace {

// An item is one output pixel, and a line is those that differ only along the last spatial axis.
class PoolKernel final : public CpuKernel {
 public:
  PoolKernel(const Attributes& attributes, DType type, ReduceLoops loops, Isa isa)
      : CpuKernel("pool"),
        is_max_(attributes.text("kind") == "max"),
        is_mean_(attributes.text("kind") == "mean"),
        count_padding_(attributes.flag("count_padding")),
        axes_(window_axes(attributes)),
        bytes_(static_cast<int64_t>(size_of(type))),
        fill_(copy_loop(bytes_, isa)),
        loops_(loops),
        reduction_(loops, is_mean_) {
    if (is_max_) store_double(type, &of_no_taps_, lowest_finite(type));
  }

  std::string_view name() const override { return global_ ? "pool.global" : "pool"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    global_ = loops_.rows != nullptr;
    int64_t taps = 1;
    int64_t lines = 1;
    for (int i = 0; i < std::ssize(axes_); ++i) {
      WindowAxis& axis = axes_[i];
      axis.pad = shapes.dims[i];
      global_ &= output.dim(i + 1) == 1 && axis.pad == 0 && axis.dilation == 1 &&
                 axis.taps == input.dim(i + 1);
      lines = taps;
      taps *= std::clamp<int64_t>(input.dim(i + 1), 1, axis.taps);
    }
    if (global_) return reduction_.prepare(shapes);
    const double flops = static_cast<double>(output.count()) * static_cast<double>(taps);
    worker_bytes_ = round_up(lines * int64_t{sizeof(int64_t)}, 64);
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
                  args.out() + line * output.dim(-2) * output.dim(-1) * bytes_);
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
                 std::byte* y) const {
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
        fill_(1, count * channels, {&of_no_taps_, 0, 0}, y + window * channels * bytes_, 0);
      } else {
        const double divisor =
            is_mean_ ? lines.divisor * mean_taps(args.shapes, axes_.size() - 1, window, taps) : 1;
        // A step that is never taken may be too long to multiply.
        WindowRun run{lines.offsets,
                      taps.size(),
                      std::min(axis.dilation, width) * channels,
                      count,
                      std::min(axis.stride, width) * channels,
                      channels};
        // Windows one pixel apart are one window with more channels, which fills the vectors.
        if (axis.stride == 1) run.channels *= std::exchange(run.windows, 1);
        loops_.windows(args.in(0) + axis.position(window, taps.begin) * channels * bytes_, run,
                       divisor, y + window * channels * bytes_);
      }
      window += count;
    }
  }

  bool is_max_;
  bool is_mean_;
  bool count_padding_;
  std::vector<WindowAxis> axes_;
  int64_t bytes_;
  CopyLoop fill_;
  uint32_t of_no_taps_ = 0;  // An element.
  ReduceLoops loops_;
  Reduction reduction_;
  bool global_ = false;
  size_t worker_bytes_ = 0;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_pool(const KernelRequest& request, Isa isa) {
  const DType type = request.inputs[0];
  const bool is_max = request.op.attributes.text("kind") == "max";
  const bool on_bytes = is_max && (type == DType::kInt8 || type == DType::kUInt8);
  if (type != DType::kFloat32 && !on_bytes) return nullptr;
  const ReduceLoops loops = on_bytes
                                ? byte_max_loops(type == DType::kInt8, isa)
                                : float_reduce_loops(is_max ? Combine::kMax : Combine::kSum, isa);
  return std::make_unique<PoolKernel>(request.op.attributes, type, loops, isa);
}

}  // namespace oarlock::cpu
