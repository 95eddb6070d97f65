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
      for_each_line(begin, end, length, [&](int64_t line, int64_t first, int64_t last) {
        pad_line(args, line, first, last, args.out() + (line * length + first) * block_ * bytes_);
      });
    });
  }

 private:
  // Where in the input an output line comes from, or kFill.
  int64_t source_of_line(const KernelShapes& shapes, int64_t line) const {
    const Layout& input = shapes.inputs[0];
    int64_t offset = 0;
    for (int axis = axis_ - 1; axis >= 0; line /= shapes.outputs[0].dim(axis--)) {
      const int64_t position = line % shapes.outputs[0].dim(axis) - shapes.dims[axis];
      const int64_t source = stretch_at(mode_, position, input.dim(axis)).source;
      if (source == Stretch::kFill) return source;
      offset += source * input.stride(axis);
    }
    return offset;
  }

  void pad_line(const KernelArgs& args, int64_t line, int64_t first, int64_t last,
                std::byte* to) const {
    const int64_t offset = source_of_line(args.shapes, line);
    while (first < last) {
      const Stretch stretch = offset == Stretch::kFill
                                  ? Stretch{Stretch::kFill, 0, kInt64Max}
                                  : stretch_at(mode_, first - args.shapes.dims[axis_],
                                               args.shapes.inputs[0].dim(axis_));
      const int64_t count = std::min(stretch.length, last - first);
      if (stretch.source == Stretch::kFill) {
        copy_(1, count * block_, {args.in(1), 0, 0}, to, 0);
      } else {
        const std::byte* from = args.in(0) + (offset + stretch.source * block_) * bytes_;
        if (stretch.step == 1 || block_ == 1) {
          copy_(1, count * block_, {from, 0, stretch.step}, to, 0);
        } else {
          copy_(count, block_, {from, stretch.step * block_, 1}, to, block_);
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
