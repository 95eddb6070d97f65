#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/copy_loops.h"
#include "base/math.h"

namespace oarlock::cpu {
namespace {

enum class Mode { kConstant, kReflect, kEdge, kWrap };

// Consecutive positions of a padded axis, which repeat those of the input from `source` on.
struct Stretch {
  static constexpr int64_t kFill = -1;

  int64_t source;
  int64_t step;
  int64_t length;
};

// The stretch that starts at `position`, which counts from the input's first element.
Stretch stretch_at(Mode mode, int64_t position, int64_t size) {
  if (position >= 0 && position < size) return {position, 1, size - position};
  const int64_t to_input = position < 0 ? -position : kInt64Max;
  if (mode == Mode::kConstant) return {Stretch::kFill, 0, to_input};
  if (mode == Mode::kEdge || size == 1) return {position < 0 ? 0 : size - 1, 0, to_input};
  const int64_t period = mode == Mode::kWrap ? size : 2 * (size - 1);
  const int64_t phase = position - floor_div(position, period) * period;
  if (phase < size) return {phase, 1, size - phase};
  return {period - phase, -1, period - phase};
}

// The output is a list of lines along the last padded axis, and an item is one position of a line:
// a block of all the axes after it.
class PadKernel final : public CpuKernel {
 public:
  PadKernel(Mode mode, size_t bytes, Isa isa)
      : CpuKernel("pad"),
        mode_(mode),
        bytes_(static_cast<int64_t>(bytes)),
        copy_(copy_loop(bytes, isa)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& output = shapes.outputs[0];
    axis_ = output.rank() - 1;
    while (axis_ > 0 && output.dim(axis_) == shapes.inputs[0].dim(axis_)) --axis_;
    block_ = output.count(axis_ + 1, output.rank());
    split_ = WorkSplit(output.count(0, axis_ + 1), static_cast<double>(output.bytes()) * kByteCost,
                       shapes.threads);
    return split_.plan(0);
  }

  void run(const KernelArgs& args) override {
    if (axis_ < 0) return copy_(1, 1, {args.in(0), 0, 0}, args.out(), 1);
    const int64_t length = args.shapes.outputs[0].dim(axis_);
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      while (begin < end) {
        const int64_t first = begin % length;
        const int64_t last = std::min(first + end - begin, length);
        Stretch lines = lines_at(args.shapes, begin / length);
        lines.length = last - first < length ? 1 : std::min(lines.length, (end - begin) / length);
        pad_lines(args, lines, first, last, args.out() + begin * block_ * bytes_);
        begin += lines.length * (last - first);
      }
    });
  }

 private:
  // The output lines from `line` on whose sources are evenly spaced; here in elements of the input.
  Stretch lines_at(const KernelShapes& shapes, int64_t line) const {
    const Layout& input = shapes.inputs[0];
    Stretch lines{0, 0, 1};
    for (int axis = axis_ - 1; axis >= 0; --axis) {
      const int64_t size = shapes.outputs[0].dim(axis);
      const int64_t index = line % size;
      line /= size;
      const Stretch stretch = stretch_at(mode_, index - shapes.dims[axis], input.dim(axis));
      if (axis == axis_ - 1)
        lines = {0, stretch.step * input.stride(axis), std::min(stretch.length, size - index)};
      if (stretch.source == Stretch::kFill) return {Stretch::kFill, 0, lines.length};
      lines.source += stretch.source * input.stride(axis);
    }
    return lines;
  }

  // Writes the positions [first, last) of each of the lines.
  void pad_lines(const KernelArgs& args, const Stretch& lines, int64_t first, int64_t last,
                 std::byte* to) const {
    const int64_t to_stride = args.shapes.outputs[0].dim(axis_) * block_;
    while (first < last) {
      const Stretch stretch = lines.source == Stretch::kFill
                                  ? Stretch{Stretch::kFill, 0, kInt64Max}
                                  : stretch_at(mode_, first - args.shapes.dims[axis_],
                                               args.shapes.inputs[0].dim(axis_));
      const int64_t count = std::min(stretch.length, last - first);
      if (stretch.source == Stretch::kFill) {
        copy_(lines.length, count * block_, {args.in(1), 0, 0}, to, to_stride);
      } else {
        const std::byte* from = args.in(0) + (lines.source + stretch.source * block_) * bytes_;
        if (stretch.step == 1 || block_ == 1) {
          copy_(lines.length, count * block_, {from, lines.step, stretch.step}, to, to_stride);
        } else {
          for (int64_t i = 0; i < lines.length; ++i) {
            copy_(count, block_, {from + i * lines.step * bytes_, stretch.step * block_, 1},
                  to + i * to_stride * bytes_, block_);
          }
        }
      }
      to += count * block_ * bytes_;
      first += count;
    }
  }

  Mode mode_;
  int64_t bytes_;
  CopyLoop copy_;
  int axis_ = 0;
  int64_t block_ = 1;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_pad(const KernelRequest& request, Isa isa) {
  const std::string& name = request.op.attributes.text("mode");
  Mode mode = Mode::kConstant;
  if (name == "reflect") mode = Mode::kReflect;
  if (name == "edge") mode = Mode::kEdge;
  if (name == "wrap") mode = Mode::kWrap;
  return std::make_unique<PadKernel>(mode, size_of(request.outputs[0]), isa);
}

}  // namespace oarlock::cpu
