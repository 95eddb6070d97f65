// A convolution as a product of its windows, read in place, and its weights.
#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/conv/special_convs.h"
#include "backends/cpu/gemm/conv/windows.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/fine_partition.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/gemm_kernel.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

// A block of a depthwise convolution stays in cache for its epilogue.
constexpr int64_t kDepthwiseBlockFloats = 16384;

class ConvKernel final : public GemmKernel {
 public:
  ConvKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        epilogue_(request, isa),
        windows_(request.op.attributes),
        groups_(request.op.attributes.integer("groups")),
        packed_(request.op.attributes.text("weights") == "panels") {}

  std::string_view name() const override {
    if (depthwise_) return "conv.depthwise";
    return windows_.pointwise() ? "conv.pointwise" : "conv.indirect";
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    channels_ = input.dim(-1);
    outputs_ = output.dim(-1);
    const int64_t rows = output.count(0, output.rank() - 1);
    depthwise_ = !packed_ && groups_ > 1 && groups_ == channels_;
    epilogue_.prepare(shapes);

    ScratchLayout scratch;
    if (depthwise_) {
      windows_.prepare(shapes, outputs_, outputs_, Windows::Use::kDepthwise);
      size_ = {groups_, rows, outputs_ / groups_, windows_.depth() / outputs_};
      // Each of its operations loads a vector, and counts as three.
      partition_ = FinePartition({1, rows, kPanel, 3 * ceil_div(windows_.depth(), kPanel)},
                                 kernels_, shapes.threads, false,
                                 std::min(windows_.most_rows(), kDepthwiseBlockFloats / outputs_));
      spread_ = scratch.add<float>(outputs_ == channels_ ? 0 : input.count() * size_.columns);
    } else {
      windows_.prepare(shapes, channels_, channels_ / groups_, Windows::Use::kProduct);
      size_ = {groups_, rows, outputs_ / groups_, windows_.depth()};
      // Narrow groups share one search for the windows, and each other's cache lines.
      joins_groups_ = groups_ > 1 && size_.columns <= 4 * kPanel && rows >= 8 * kernels_.tile_rows;
      const ProductSize joined{1, rows, kPanel,
                               size_.depth * groups_ * ceil_div(size_.columns, kPanel)};
      partition_ = FinePartition(joins_groups_ ? joined : size_, kernels_, shapes.threads,
                                 packed_ && !joins_groups_,
                                 std::min(windows_.most_rows(), Partition::kMostRows));
      right_scratch_ = scratch.add<float>(
          packed_ ? 0 : right_scratch_floats(size_.depth, size_.columns), partition_.workers());
    }
    windows_.reserve(scratch, partition_.block_rows(), partition_.workers());
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), partition_.workers());
    return {scratch.bytes(), size_.flops(), partition_.workers() > 1};
  }

  void run(const KernelArgs& args) override {
    std::byte* scratch = scratch_of(args);
    epilogue_.bind(args);
    windows_.start(scratch);
    input_ = args.in<float>(0);
    weights_ = args.in<float>(1);
    if (depthwise_ && outputs_ != channels_) spread_channels(args, spread_.in(scratch));
    for_each_tile(
        args.parallel, partition_.workers(), partition_.blocks(),
        [&](int64_t index, int worker) { convolve(partition_.block(index), scratch, worker); });
  }

 private:
  // Repeats each input channel for each of its outputs.
  void spread_channels(const KernelArgs& args, float* spread) {
    const int64_t count = args.shapes.inputs[0].count();
    const int64_t copies = size_.columns;
    const int64_t tile_size = ceil_div(kDepthwiseBlockFloats, copies);
    for_each_tile(args.parallel, partition_.workers(), ceil_div(count, tile_size),
                  [&](int64_t tile, int) {
                    const int64_t first = tile * tile_size;
                    kernels_.copy({input_ + first, 1, 0}, std::min(tile_size, count - first),
                                  copies, spread + first * copies, copies);
                  });
    input_ = spread;
  }

  void convolve(const Block& block, std::byte* scratch, int worker) const {
    if (block.columns == 0) return;
    const Rows windows = windows_.rows(input_, block.row, block.rows, scratch, worker);
    if (depthwise_) {
      const Target c = epilogue_.target().from(block.row, 0);
      kernels_.depthwise(windows, weights_, c, block.rows);
      epilogue_.run_rest(c, block.rows, outputs_, epilogue_scratch_.in(scratch, worker));
    } else if (joins_groups_) {
      for (int64_t group = 0; group < groups_; ++group) {
        multiply(windows, {group, block.row, block.rows, 0, size_.columns}, scratch, worker);
      }
    } else {
      multiply(windows, block, scratch, worker);
    }
  }

  void multiply(const Rows& windows, const Block& block, std::byte* scratch, int worker) const {
    const int64_t group = block.batch;
    const int64_t column = group * size_.columns + block.column;
    BlockProduct product{.a = windows.without_first(group * (channels_ / groups_)),
                         .c = epilogue_.target().from(block.row, column),
                         .rows = block.rows,
                         .columns = block.columns,
                         .epilogue = &epilogue_,
                         .epilogue_scratch = epilogue_scratch_.in(scratch, worker),
                         .right_scratch = right_scratch_.in(scratch, worker)};
    if (size_.depth == 0) {
      product.b = {weights_, 0, 0};
    } else if (packed_) {
      const int64_t group_size = round_up(size_.columns, kPanel) * size_.depth;
      product.use_packed({weights_ + group * group_size, size_.depth * kPanel}, block.column,
                         size_.columns);
    } else {
      product.b = {weights_ + column, outputs_};
    }
    multiply_block(partition_.kernels(), product);
  }

  Epilogue epilogue_;
  Windows windows_;
  const int64_t groups_;
  const bool packed_;

  int64_t channels_ = 0;
  int64_t outputs_ = 0;
  bool depthwise_ = false;
  bool joins_groups_ = false;
  ProductSize size_;  // A batch of groups.
  FinePartition partition_;
  ScratchPart<float> spread_;
  ScratchPart<float> right_scratch_;
  ScratchPart<std::byte> epilogue_scratch_;

  const float* input_ = nullptr;
  const float* weights_ = nullptr;
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_conv(const KernelRequest& request, Isa isa) {
  if (!gemm::is_float32(request)) return nullptr;
  const std::string& form = request.op.attributes.text("weights");
  if (form == "winograd") return gemm::create_winograd(request, isa);
  if (form == "interleaved") return create_plane_conv(request, isa);
  std::unique_ptr<Kernel> kernel = std::make_unique<gemm::ConvKernel>(request, isa);
  kernel = gemm::with_direct_conv(request, isa, std::move(kernel));
  kernel = gemm::with_winograd(request, isa, std::move(kernel));
  return gemm::with_line_winograd(request, isa, std::move(kernel));
}

}  // namespace oarlock::cpu
