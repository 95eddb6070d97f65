#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/reduce_loops.h"
#include "backends/cpu/window_axes.h"

namespace oarlock::cpu {
namespace {

// Each thread owns a part of the output. It clears a piece small enough for L1, then adds what the
// windows have for that piece.
class OverlapAddKernel final : public CpuKernel {
 public:
  OverlapAddKernel(const Attributes& attributes, Isa isa)
      : CpuKernel("overlap_add"),
        axes_(window_axes(attributes)),
        accumulate_(accumulate_loop(isa)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& output = shapes.outputs[0];
    for (size_t i = 0; i < axes_.size(); ++i) axes_[i].pad = shapes.dims[i];
    const auto flops = static_cast<double>(shapes.inputs[0].count());
    const double bytes = (flops + static_cast<double>(output.count())) * sizeof(float);
    split_ = WorkSplit(output.count(0, output.rank() - 1), bytes * kByteCost, shapes.threads);
    return split_.plan(flops);
  }

  void run(const KernelArgs& args) override {
    const Layout& output = args.shapes.outputs[0];
    const int64_t channels = output.dim(-1);
    const int64_t piece_pixels = ceil_div(kPieceElements, channels);
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for_each_line(begin, end, output.dim(-2), [&](int64_t line, int64_t first, int64_t last) {
        float* const y = args.out<float>() + line * output.dim(-2) * channels;
        for (; first < last; first += piece_pixels) {
          const Piece piece{y, {first, std::min(first + piece_pixels, last)}};
          std::fill_n(y + first * channels, piece.pixels.size() * channels, 0.0F);
          add_lines(args, piece, static_cast<int>(axes_.size()) - 2, line, 0,
                    axes_.back().taps * channels);
        }
      });
    });
  }

 private:
  static constexpr int64_t kPieceElements = 4096;

  struct Piece {
    float* line;
    Range pixels;
  };

  // Tries the windows and taps of the axes up to `i`, where `line` is what remains of the output
  // line's number. Recurses as deep as there are spatial axes.
  void add_lines(const KernelArgs& args, const Piece& piece, int i, int64_t line, int64_t offset,
                 int64_t tap_stride) const {
    const Layout& input = args.shapes.inputs[0];
    if (i < 0) return add_line(input, args.in<float>(0) + offset + line * input.stride(0), piece);
    const WindowAxis& axis = axes_[i];
    const int64_t size = args.shapes.outputs[0].dim(i + 1);
    const int64_t position = line % size;
    const Range windows = axis.windows_touching(input.dim(i + 1), position, position + 1);
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      const Range tap = axis.taps_within(window, position, position + 1);
      if (tap.size() == 0) continue;
      add_lines(args, piece, i - 1, line / size,
                offset + window * input.stride(i + 1) + tap.begin * tap_stride,
                tap_stride * axis.taps);
    }
  }

  void add_line(const Layout& input, const float* x, const Piece& piece) const {
    const WindowAxis& axis = axes_.back();
    const int64_t channels = input.dim(-1);
    const int64_t window_stride = input.dim(-2) * channels;
    const Range windows =
        axis.windows_touching(input.dim(-3), piece.pixels.begin, piece.pixels.end);
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      const Range taps = axis.taps_within(window, piece.pixels.begin, piece.pixels.end);
      if (taps.size() == 0) continue;
      const float* from = x + window * window_stride + taps.begin * channels;
      float* to = piece.line + axis.position(window, taps.begin) * channels;
      if (axis.dilation == 1 || taps.size() == 1) {
        accumulate_(from, 1, taps.size() * channels, to, 0);
      } else {
        accumulate_(from, taps.size(), channels, to, axis.dilation * channels);
      }
    }
  }

  std::vector<WindowAxis> axes_;
  AccumulateLoop accumulate_;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_overlap_add(const KernelRequest& request, Isa isa) {
  if (request.inputs[0] != DType::kFloat32) return nullptr;
  return std::make_unique<OverlapAddKernel>(request.op.attributes, isa);
}

}  // namespace oarlock::cpu
