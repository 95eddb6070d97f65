// A long 1-D convolution by Winograd's F(4, 4), which needs about half the multiplications.
//
// The kernel is cut into groups of four taps. A tile is four outputs, one dilation apart, and is
// numbered (its first output / (4 * dilation)) * dilation + its phase. Group g of tile t reads the
// inputs that group 0 of tile t + g * dilation does, so each input is transformed just once. A
// sequence is long next to its weights, which are therefore transformed in each run, and not kept.
#include <array>
#include <atomic>
#include <utility>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/conv/line_transforms.h"
#include "backends/cpu/gemm/conv/special_convs.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"

namespace oarlock::cpu::gemm {
namespace {

constexpr int64_t kTile = LineTransforms::kTile;
constexpr int64_t kPoints = LineTransforms::kPoints;
constexpr int64_t kInfinityPoint = 5;

constexpr int64_t kChunkColumns = 4 * kPanel;
constexpr int64_t kBlockTiles = 48;

// Below these, the transforms cost more than they save.
constexpr int64_t kFewestChannels = 16;
constexpr int64_t kLeastDepth = 96;
constexpr int64_t kShortestLine = 96;
constexpr int64_t kFewestOutputs = 256;
// Three would save least, and round as much as four.
constexpr int64_t kFewestTaps = 4;

// G, for the points of LineTransforms: powers of a point, over its distances from the others.
constexpr std::array<float, kPoints* kTile> kWeightTransform = [] {
  constexpr double kAt[kPoints] = {0, 1, -1, 2, -2, 0, 0.5};
  std::array<float, kPoints * kTile> g{};
  for (int64_t point = 0; point < kPoints; ++point) {
    if (point == kInfinityPoint) continue;
    double factor = 1;
    for (int64_t other = 0; other < kPoints; ++other) {
      if (other != point && other != kInfinityPoint) factor /= kAt[point] - kAt[other];
    }
    for (int64_t tap = 0; tap < kTile; ++tap, factor *= kAt[point])
      g[point * kTile + tap] = static_cast<float>(factor);
  }
  g[kInfinityPoint * kTile + kTile - 1] = 1;
  return g;
}();

class LineWinogradKernel final : public GemmKernel {
 public:
  LineWinogradKernel(const KernelRequest& request, Isa isa, std::unique_ptr<Kernel> general)
      : GemmKernel(isa),
        epilogue_(request, isa),
        transforms_(line_transforms(isa)),
        taps_(request.op.attributes.ints("kernel").back()),
        groups_(ceil_div(taps_, kTile)),
        dilation_(request.op.attributes.ints("dilations").back()),
        outputs_(request.op.attributes.integer("channels")),
        block_tiles_(round_up(kBlockTiles, dilation_)),
        halo_((groups_ - 1) * dilation_),
        general_(std::move(general)) {}

  std::string_view name() const override {
    return suits_ ? "conv.line_winograd" : general_->name();
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    KernelPlan plan = general_->prepare(shapes);
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    channels_ = input.dim(-1);
    input_length_ = input.dim(-2);
    output_length_ = output.dim(-2);
    pad_ = shapes.dims[input.rank() - 3];
    lines_ = output.count(0, output.rank() - 2);
    suits_ = channels_ >= kFewestChannels && taps_ * channels_ >= kLeastDepth &&
             output_length_ >= std::max(kShortestLine, 4 * kTile * dilation_) &&
             lines_ * output_length_ >= kFewestOutputs &&
             lines_ == input.count(0, input.rank() - 2);
    if (!suits_) return plan;

    epilogue_.prepare(shapes);
    workers_ = plan.parallel ? shapes.threads : 1;
    line_blocks_ = ceil_div(output_length_, block_tiles_ * kTile);
    chunks_ = ceil_div(outputs_, kChunkColumns);
    // The extra line keeps the points of a tile out of each other's cache sets.
    tile_stride_ = round_up(channels_, kPanel);
    input_stride_ = ((block_tiles_ + halo_) * tile_stride_) | kPanel;
    chunk_stride_ = std::min(round_up(outputs_, kPanel), kChunkColumns);
    product_stride_ = (block_tiles_ * chunk_stride_) | kPanel;
    panel_stride_ = groups_ * channels_ * kPanel;
    weight_stride_ = (ceil_div(outputs_, kPanel) * panel_stride_) | kPanel;
    ScratchLayout scratch;
    zeros_ = scratch.add<float>(channels_);
    weights_ = scratch.add<float>(kPoints * weight_stride_);
    held_block_ = scratch.add<int64_t>(1, workers_);
    table_ = scratch.add<const float*>(block_tiles_ + halo_, workers_);
    inputs_ = scratch.add<float>(kPoints * input_stride_, workers_);
    products_ = scratch.add<float>(kPoints * product_stride_, workers_);
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers_);
    plan.scratch_bytes = std::max(plan.scratch_bytes, scratch.bytes());
    return plan;
  }

  void run(const KernelArgs& args) override {
    // The transforms would spread an infinity or NaN to outputs whose windows do not hold it.
    if (!suits_ || !run_if_finite(args)) general_->run(args);
  }

 private:
  bool run_if_finite(const KernelArgs& args) {
    std::byte* scratch = scratch_of(args);
    epilogue_.bind(args);
    input_ = args.in<float>(0);
    std::fill_n(zeros_.in(scratch), channels_, 0.0F);
    for (int worker = 0; worker < workers_; ++worker) {
      *held_block_.in(scratch, worker) = -1;
      for (int64_t tile = 0; tile < block_tiles_ + halo_; ++tile) {
        table_.in(scratch, worker)[tile] = inputs_.in(scratch, worker) + tile * tile_stride_;
      }
    }
    for_each_tile(args.parallel, workers_, ceil_div(outputs_, kPanel), [&](int64_t panel, int) {
      transform_weights(args.in<float>(1) + panel * taps_ * channels_ * kPanel,
                        weights_.in(scratch) + panel * panel_stride_);
    });
    std::atomic<bool> finite = true;
    for_each_tile(
        args.parallel, workers_, lines_ * line_blocks_ * chunks_, [&](int64_t index, int worker) {
          if (finite &&
              !convolve(index / chunks_, index % chunks_ * kChunkColumns, scratch, worker))
            finite = false;
        });
    return finite;
  }

  // One panel: G times each group of taps, whose elements are the columns of that product.
  void transform_weights(const float* taps, float* points) const {
    const int64_t size = channels_ * kPanel;
    for (int64_t tap = 0; tap < taps_; tap += kTile, points += size) {
      const Rows g{{kWeightTransform.data(), kTile}, std::min(kTile, taps_ - tap)};
      for (int64_t point = 0; point < kPoints; point += kernels_.tile_rows) {
        kernels_.multiply(g.from(point), {taps + tap * size, kPanel, size},
                          {points + point * weight_stride_, weight_stride_},
                          std::min(kernels_.tile_rows, kPoints - point), size, {});
      }
    }
  }

  // Gives whether all sums were finite.
  bool convolve(int64_t block, int64_t column, std::byte* scratch, int worker) const {
    const int64_t line = block / line_blocks_;
    const int64_t first = block % line_blocks_ * block_tiles_ * kTile;
    const int64_t count = std::min(block_tiles_ * kTile, output_length_ - first);
    const int64_t tiles = ceil_div(count, kTile * dilation_) * dilation_;
    // A worker's consecutive chunks share a block.
    if (std::exchange(*held_block_.in(scratch, worker), block) != block) {
      transforms_.input({tiles + halo_, dilation_, channels_, tile_stride_, input_stride_},
                        input_ + line * input_length_ * channels_, first - pad_, input_length_,
                        zeros_.in(scratch), inputs_.in(scratch, worker));
    }

    const int64_t columns = std::min(kChunkColumns, outputs_ - column);
    float* products = products_.in(scratch, worker);
    const auto weights_of = [&](int64_t point, int64_t first_column) {
      return Panels{weights_.in(scratch) + point * weight_stride_, panel_stride_}.from(
          0, first_column);
    };
    const int64_t next_column = column + kChunkColumns < outputs_ ? column + kChunkColumns : 0;
    // With few channels there is little arithmetic, and waiting for the next input would show.
    const int64_t next = line * input_length_ + first + count - pad_ + halo_ * kTile;
    const int64_t fetched = chunks_ == 1 ? ceil_div(count * channels_, kPoints) : 0;
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t i = 0; i < fetched; i += kPanel)
        prefetch_line(input_, next * channels_ + point * fetched + i);
      // At infinity, a group is its fourth tap.
      const int64_t groups = point == kInfinityPoint ? taps_ / kTile : groups_;
      multiply_block(kernels_, {.a = {.depth = channels_,
                                      .segments = groups,
                                      .table = table_.in(scratch, worker),
                                      .table_stride = dilation_,
                                      .offset = point * input_stride_},
                                .packed = weights_of(point, column),
                                .c = {products + point * product_stride_, chunk_stride_},
                                .rows = tiles,
                                .columns = round_up(columns, kPanel),
                                .next = weight_stride_ < kChunkFloats
                                            ? nullptr
                                            : (point + 1 < kPoints ? weights_of(point + 1, column)
                                                                   : weights_of(0, next_column))
                                                  .data});
    }

    const Target c = epilogue_.target().from(line * output_length_ + first, column);
    if (!transforms_.output({tiles, dilation_, columns, chunk_stride_, product_stride_}, products,
                            c, count))
      return false;
    epilogue_.run_rest(c, count, columns, epilogue_scratch_.in(scratch, worker));
    return true;
  }

  Epilogue epilogue_;
  const LineTransforms transforms_;
  const int64_t taps_;
  const int64_t groups_;
  const int64_t dilation_;
  const int64_t outputs_;
  const int64_t block_tiles_;
  const int64_t halo_;  // The tiles after a block that its later groups read.
  const std::unique_ptr<Kernel> general_;

  bool suits_ = false;
  int64_t channels_ = 0;
  int64_t input_length_ = 0;
  int64_t output_length_ = 0;
  int64_t pad_ = 0;
  int64_t lines_ = 0;
  int64_t line_blocks_ = 0;
  int64_t chunks_ = 0;
  int workers_ = 1;

  ScratchPart<float> zeros_;
  ScratchPart<float> weights_;  // [points, panels, groups * channels, kPanel]
  ScratchPart<int64_t> held_block_;
  ScratchPart<const float*> table_;
  ScratchPart<float> inputs_;    // [points, tiles, channels]
  ScratchPart<float> products_;  // [points, tiles, a chunk of outputs]
  ScratchPart<std::byte> epilogue_scratch_;
  int64_t weight_stride_ = 0;
  int64_t panel_stride_ = 0;
  int64_t input_stride_ = 0;
  int64_t tile_stride_ = 0;
  int64_t product_stride_ = 0;
  int64_t chunk_stride_ = 0;

  const float* input_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> with_line_winograd(const KernelRequest& request, Isa isa,
                                           std::unique_ptr<Kernel> general) {
  const Attributes& attributes = request.op.attributes;
  const Ints& kernel = attributes.ints("kernel");
  const int64_t taps = kernel.back();
  const int64_t dilation = attributes.ints("dilations").back();
  const auto is_one = [](int64_t value) { return value == 1; };
  if (attributes.text("weights") != "panels" || attributes.integer("groups") != 1 ||
      attributes.integer("channels") < kFewestChannels || taps < kFewestTaps ||
      !std::all_of(kernel.begin(), kernel.end() - 1, is_one) ||
      !std::ranges::all_of(attributes.ints("strides"), is_one) ||
      std::max<int64_t>((taps - 1) / kTile, 1) * dilation > kBlockTiles) {
    return general;
  }
  return std::make_unique<LineWinogradKernel>(request, isa, std::move(general));
}

}  // namespace oarlock::cpu::gemm
