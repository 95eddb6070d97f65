// Copy and Concat: strided tensors into a dense one.
#include <cstring>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"
#include "backends/cpu/simd/copy_loops.h"

namespace oarlock::cpu {
namespace {

// Copying is concatenating one input.
class ConcatKernel final : public CpuKernel {
 public:
  ConcatKernel(std::string_view name, const KernelRequest& request, int axis, Isa isa)
      : CpuKernel(name),
        axis_(axis),
        bytes_(static_cast<int64_t>(size_of(request.outputs[0]))),
        copy_(copy_loop(bytes_, isa)),
        parts_(request.inputs.size()) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& output = shapes.outputs[0];
    tiny_bytes_ = output.bytes();
    if (parts_.size() == 1 && tiny_bytes_ <= kTinyBytes && shapes.inputs[0].is_dense()) return {};
    tiny_bytes_ = 0;
    int64_t start = 0;
    int64_t units = 0;
    double nanoseconds = static_cast<double>(output.count() * bytes_) * kByteCost;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Layout& input = shapes.inputs[i];
      Part& part = parts_[i];
      part.start = start;
      part.first_unit = units;
      part.units = 0;
      if (input.count() == 0) continue;
      part.nest.plan(input.shape, output.strides, {&input, 1});
      units += part.units = part.nest.units();
      nanoseconds += static_cast<double>(part.units);
      if (parts_.size() > 1) start += input.dim(axis_) * output.count(axis_ + 1, output.rank());
    }
    interleaved_ = output.count(0, axis_) > 1;
    split_ = WorkSplit(interleaved_ ? kShares : units, nanoseconds, shapes.threads);
    return split_.plan(0);
  }

  void run(const KernelArgs& args) override {
    if (tiny_bytes_ > 0) {
      std::memcpy(args.out(), args.in(0), tiny_bytes_);
      return;
    }
    split_.run(args.parallel, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (size_t i = 0; i < parts_.size(); ++i) {
        const Part& part = parts_[i];
        const auto unit_at = [&](int64_t item) {
          return interleaved_ ? part.units * item / kShares
                              : std::clamp<int64_t>(item - part.first_unit, 0, part.units);
        };
        if (part.units > 0) copy(part, unit_at(begin), unit_at(end), args.in(i), args.out());
      }
    });
  }

 private:
  // Where the inputs take turns in the output, a tile copies the same share of each of them.
  static constexpr int64_t kShares = 1024;
  // A dense copy up to this size, such as of what a loop carries, is not worth a plan.
  static constexpr size_t kTinyBytes = 4096;

  struct Part {
    LoopNest nest;
    int64_t start = 0;  // In the output.
    int64_t first_unit = 0;
    int64_t units = 0;
  };

  void copy(const Part& part, int64_t begin, int64_t end, const std::byte* input,
            std::byte* output) const {
    const LoopNest& nest = part.nest;
    int64_t offsets[2];
    nest.for_each_piece(begin, end, offsets, [&](const LoopNest::Piece& piece) {
      copy_(piece.rows, piece.columns,
            {input + offsets[1] * bytes_, nest.row_stride(1), nest.column_stride(1)},
            output + (part.start + offsets[0]) * bytes_, nest.row_stride(0));
    });
  }

  int axis_;
  int64_t bytes_;
  CopyLoop copy_;
  std::vector<Part> parts_;
  size_t tiny_bytes_ = 0;
  bool interleaved_ = false;
  WorkSplit split_;
};

}  // namespace

std::unique_ptr<Kernel> create_copy(const KernelRequest& request, Isa isa) {
  return std::make_unique<ConcatKernel>("copy", request, 0, isa);
}

std::unique_ptr<Kernel> create_concat(const KernelRequest& request, Isa isa) {
  const auto axis = static_cast<int>(request.op.attributes.integer("axis"));
  return std::make_unique<ConcatKernel>("concat", request, axis, isa);
}

}  // namespace oarlock::cpu
