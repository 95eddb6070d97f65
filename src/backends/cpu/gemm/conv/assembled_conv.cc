// A pointwise convolution whose input is never stored. A worker gathers a block of its pixels from
// the parts, through the prologue, and multiplies them while they are in its cache.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/fine_partition.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/window_axes.h"
#include "program/primitives/image.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

// A tensor with any strides, broadcast to an image, as a matrix with a row for each pixel.
class PixelRows {
 public:
  void prepare(const Layout& layout, const Shape& image) {
    axes_ = {Axis{1, 0}};
    const auto rank = static_cast<int>(image.size());
    for (int axis = rank - 2; axis >= 0; --axis) {
      const int64_t stride = broadcast_stride(layout, axis - rank);
      Axis& inner = axes_.back();
      if (inner.size == 1) {
        inner = {image[axis], stride};
      } else if (stride == inner.size * inner.stride) {
        inner.size *= image[axis];
      } else if (image[axis] > 1) {
        axes_.push_back({image[axis], stride});
      }
    }
    channel_stride_ = broadcast_stride(layout, -1);
  }

  // How many rows from this one on are evenly spaced.
  int64_t run_from(int64_t row) const { return axes_[0].size - row % axes_[0].size; }

  TileOperand from(const float* data, int64_t row, int64_t channel) const {
    for (const Axis& axis : axes_) {
      data += row % axis.size * axis.stride;
      row /= axis.size;
    }
    return {data + channel * channel_stride_, axes_[0].stride, channel_stride_};
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  SmallVector<Axis, 4> axes_;  // From the innermost on, and merged where they can be.
  int64_t channel_stride_ = 0;
};

class AssembledConvKernel final : public GemmKernel {
 public:
  AssembledConvKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        inputs_(request.op.attributes),
        epilogue_(request, isa, inputs_.first_extra),
        sources_(inputs_.first_extra) {
    if (request.op.attributes.has("prologue"))
      prologue_.emplace(request.op.attributes.program("prologue"), isa);
  }

  std::string_view name() const override { return "conv.assembled"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& output = shapes.outputs[0];
    size_ = {1, output.count(0, output.rank() - 1), output.dim(-1), shapes.inputs[0].dim(1)};
    epilogue_.prepare(shapes);
    for (int i = kFirstPart; i < inputs_.first_extra; ++i)
      sources_[i].prepare(shapes.inputs[i], output.shape);
    partition_ = Partition(size_, kernels_, shapes.threads);
    block_kernels_ = with_best_tile(kernels_, partition_.block_rows(), partition_.block(0).columns);
    slice_depth_ =
        round_up(ceil_div(size_.depth, ceil_div(size_.depth, kernels_.blocking.depth)), kPanel);
    // An odd number of cache lines keeps the rows out of each other's sets.
    pixel_stride_ = slice_depth_ | kPanel;

    const int workers = partition_.workers();
    ScratchLayout scratch;
    held_row_ = scratch.add<int64_t>(1, workers);
    pixels_ = scratch.add<float>(partition_.block_rows() * pixel_stride_, workers);
    operands_ = scratch.add<TileOperand>(operand_count(), workers);
    program_scratch_ = scratch.add<std::byte>(
        std::max(epilogue_.scratch_bytes(), prologue_ ? prologue_->scratch_bytes() : 0), workers);
    return {scratch.bytes(), size_.flops(), workers > 1};
  }

  void run(const KernelArgs& args) override {
    epilogue_.bind(args);
    for (int worker = 0; worker < partition_.workers(); ++worker)
      *held_row_.in(scratch_of(args), worker) = -1;
    for_each_tile(
        args.parallel, partition_.workers(), partition_.blocks(),
        [&](int64_t index, int worker) { convolve(args, partition_.block(index), worker); });
  }

 private:
  static constexpr int kFirstPart = prim::AssembledInputs::kFirstPart;

  int operand_count() const { return 1 + inputs_.first_extra - inputs_.first_operand; }

  void convolve(const KernelArgs& args, const Block& block, int worker) const {
    std::byte* scratch = scratch_of(args);
    const Panels weights{args.in<float>(0), size_.depth * kPanel};
    const bool is_held = std::exchange(*held_row_.in(scratch, worker), block.row) == block.row &&
                         slice_depth_ >= size_.depth;
    for (int64_t first = 0; first < size_.depth; first += slice_depth_) {
      const Range slice{first, std::min(first + slice_depth_, size_.depth)};
      if (!is_held) assemble(args, block, slice, worker);
      BlockProduct product{.a = {{pixels_.in(scratch, worker), pixel_stride_}, slice.size()},
                           .c = epilogue_.target().from(block.row, block.column),
                           .rows = block.rows,
                           .columns = block.columns,
                           .epilogue = &epilogue_,
                           .epilogue_scratch = program_scratch_.in(scratch, worker)};
      product.use_packed(weights, block.column, size_.columns);
      product.packed = product.packed.from(first, 0);
      product.c.accumulate = first > 0;
      if (slice.end < size_.depth) {
        product.c.finish = nullptr;
        product.epilogue = nullptr;
        product.next = weights.from(slice.end, block.column).data;
      }
      multiply_block(block_kernels_, product);
    }
  }

  void assemble(const KernelArgs& args, const Block& block, Range slice, int worker) const {
    std::byte* scratch = scratch_of(args);
    const std::span operands(operands_.in(scratch, worker), operand_count());
    int64_t part_end = 0;
    for (int part = kFirstPart; part < inputs_.first_operand && part_end < slice.end; ++part) {
      const int64_t part_begin = part_end;
      part_end += args.shapes.inputs[part].dim(-1);
      const int64_t channel = std::max(part_begin, slice.begin);
      const int64_t channels = std::min(part_end, slice.end) - channel;
      for (int64_t done = 0; done < block.rows && channels > 0;) {
        const int64_t row = block.row + done;
        int64_t rows = std::min(block.rows - done, sources_[part].run_from(row));
        operands[0] = sources_[part].from(args.in<float>(part), row, channel - part_begin);
        for (int i = inputs_.first_operand; i < inputs_.first_extra; ++i) {
          rows = std::min(rows, sources_[i].run_from(row));
          operands[1 + i - inputs_.first_operand] =
              sources_[i].from(args.in<float>(i), row, channel);
        }
        float* target = pixels_.in(scratch, worker) + done * pixel_stride_ + channel - slice.begin;
        if (prologue_) {
          prologue_->run(rows, channels, operands, target, pixel_stride_,
                         program_scratch_.in(scratch, worker));
        } else {
          kernels_.copy_loop(rows, channels, operands[0], target, pixel_stride_);
        }
        done += rows;
      }
    }
  }

  const prim::AssembledInputs inputs_;
  Epilogue epilogue_;
  std::optional<TileProgram> prologue_;
  std::vector<PixelRows> sources_;  // Numbered as the inputs.

  ProductSize size_;
  Partition partition_;
  MicroKernels block_kernels_{};
  int64_t slice_depth_ = 0;
  int64_t pixel_stride_ = 0;

  ScratchPart<int64_t> held_row_;  // The first of those that the worker has assembled.
  ScratchPart<float> pixels_;
  ScratchPart<TileOperand> operands_;
  ScratchPart<std::byte> program_scratch_;
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_assembled_conv(const KernelRequest& request, Isa isa) {
  return std::make_unique<gemm::AssembledConvKernel>(request, isa);
}

}  // namespace oarlock::cpu
