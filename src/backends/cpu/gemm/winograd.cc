// A worker transforms a block of patches, multiplies each of their points by that point's weights
// for a chunk of output channels, and transforms the chunk back, all within its own cache.
#include <utility>

#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/patch_convs.h"
#include "backends/cpu/gemm/patch_kernels.h"
#include "backends/cpu/gemm/patches.h"
#include "backends/cpu/gemm/scratch.h"
#include "program/primitives/window.h"

namespace oarlock::cpu::gemm {
namespace {

constexpr int64_t kChunkColumns = 4 * kPanel;
// Each block reads all the weights, so it must have enough patches to be worth that.
constexpr int64_t kBlockPatches = 27;
constexpr int64_t kBlockPatchesForLargeWeights = 66;
constexpr int64_t kLargeWeightFloats = 1 << 20;

class WinogradKernel final : public GemmKernel {
 public:
  WinogradKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        epilogue_(request, isa),
        tile_(request.op.attributes.integer("tile")),
        points_((tile_ + 2) * (tile_ + 2)),
        patches_(3, tile_, tile_),
        transforms_(winograd_transforms(tile_, isa)) {}

  std::string_view name() const override { return "conv.winograd"; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    channels_ = input.dim(3);
    outputs_ = output.dim(3);
    patches_.prepare(shapes);
    epilogue_.prepare(shapes);
    divide(shapes.threads);

    // The extra line keeps the points of a patch out of each other's cache sets.
    const int64_t block_patches = ceil_div(patches_.count(), blocks_);
    patch_stride_ = round_up(channels_, kPanel);
    input_stride_ = (block_patches * patch_stride_) | kPanel;
    product_stride_ = block_patches * kChunkColumns + kPanel;
    ScratchLayout scratch;
    zeros_ = scratch.add<float>(channels_);
    held_block_ = scratch.add<int64_t>(1, workers_);
    inputs_ = scratch.add<float>(points_ * input_stride_, workers_);
    products_ = scratch.add<float>(points_ * product_stride_, workers_);
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers_);
    return {scratch.bytes(), 2.0 * 9 * channels_ * output.count(), workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    std::byte* scratch = scratch_of(args);
    epilogue_.bind(args);
    input_ = args.in<float>(0);
    weights_ = args.in<float>(1);
    std::fill_n(zeros_.in(scratch), channels_, 0.0F);
    for (int worker = 0; worker < workers_; ++worker) *held_block_.in(scratch, worker) = -1;
    for_each_tile(args.parallel, workers_, blocks_ * chunks_, [&](int64_t index, int worker) {
      const int64_t block = index / chunks_;
      const int64_t begin = block * patches_.count() / blocks_;
      const int64_t end = (block + 1) * patches_.count() / blocks_;
      // A worker's consecutive chunks share a block.
      if (std::exchange(*held_block_.in(scratch, worker), block) != block) {
        transform_input(begin, end, zeros_.in(scratch), inputs_.in(scratch, worker));
      }
      const int64_t column = index % chunks_ * kChunkColumns;
      multiply(end - begin, column, inputs_.in(scratch, worker), products_.in(scratch, worker));
      transform_output(begin, end, column, products_.in(scratch, worker), zeros_.in(scratch),
                       epilogue_scratch_.in(scratch, worker));
    });
  }

 private:
  void divide(int threads) {
    chunks_ = ceil_div(outputs_, kChunkColumns);
    const int64_t weights = points_ * channels_ * outputs_;
    workers_ = workers_for(static_cast<double>(weights) *
                               std::max(patches_.count(), kernels_.tile_rows) / kernels_.lanes,
                           threads);
    blocks_ = ceil_div(patches_.count(),
                       weights > kLargeWeightFloats ? kBlockPatchesForLargeWeights : kBlockPatches);
    while (blocks_ * chunks_ % workers_ != 0 && blocks_ * chunks_ < 4 * workers_ &&
           patches_.count() / (blocks_ + 1) >= kernels_.tile_rows) {
      ++blocks_;
    }
    if (blocks_ * chunks_ == 1) workers_ = 1;
  }

  void transform_input(int64_t begin, int64_t end, const float* zeros, float* inputs) const {
    Patches::Pixels pixels;
    while (begin < end) {
      const Patches::Run run = patches_.run_at(begin, end);
      for (int64_t i = 0; i < run.count; ++i, ++begin, inputs += patch_stride_) {
        patches_.find_pixels(run, i, input_, zeros, pixels);
        transforms_.input(pixels.data(), channels_, inputs, input_stride_);
      }
    }
  }

  void multiply(int64_t patches, int64_t column, const float* inputs, float* products) const {
    const int64_t matrix_size = round_up(outputs_, kPanel) * channels_;
    const auto weights_of = [&](int64_t point, int64_t first_column) {
      return Panels{weights_ + point * matrix_size, channels_ * kPanel}.from(0, first_column);
    };
    const int64_t next_column = column + kChunkColumns < outputs_ ? column + kChunkColumns : 0;
    for (int64_t point = 0; point < points_; ++point) {
      multiply_block(kernels_,
                     {.a = {{inputs + point * input_stride_, patch_stride_}, channels_},
                      .packed = weights_of(point, column),
                      .b = {nullptr, 0, 0},
                      .c = {products + point * product_stride_, kChunkColumns},
                      .rows = patches,
                      .columns = round_up(std::min(kChunkColumns, outputs_ - column), kPanel),
                      .next = (point + 1 < points_ ? weights_of(point + 1, column)
                                                   : weights_of(0, next_column))
                                  .data});
    }
  }

  void transform_output(int64_t begin, int64_t end, int64_t column, const float* products,
                        const float* zeros, std::byte* epilogue_scratch) const {
    const int64_t columns = std::min(kChunkColumns, outputs_ - column);
    const Target output = epilogue_.target().from(0, column);
    while (begin < end) {
      const Patches::Run run = patches_.run_at(begin, end);
      for (int64_t i = 0; i < run.count; ++i, ++begin, products += kChunkColumns) {
        const TileTarget target = patches_.target(run, i, output);
        if (transforms_.output(products, product_stride_, columns, target)) continue;
        Patches::Pixels pixels;
        patches_.find_pixels(run, i, input_, zeros, pixels);
        for (int64_t done = 0; done < columns; done += kPanel) {
          convolve_directly(
              pixels, column + done, std::min(kPanel, columns - done),
              {target.c.from(0, done), target.line_rows, target.height, target.width});
        }
      }
      patches_.run_rest(epilogue_, run, column, columns, epilogue_scratch);
    }
  }

  // The transforms spread an infinity or NaN to outputs whose windows do not hold it, so such a
  // patch is done again, a panel at a time, with the taps recovered from the transformed weights.
  void convolve_directly(const Patches::Pixels& pixels, int64_t column, int64_t columns,
                         const TileTarget& target) const {
    constexpr int64_t kLargestTile = 4;
    const int64_t matrix_size = round_up(outputs_, kPanel) * channels_;
    float sums[kLargestTile][kLargestTile][kPanel] = {};
    for (int64_t tap = 0; tap < 9; ++tap) {
      struct Part {
        const float* weights;
        float share;
      };
      SmallVector<Part, 4> parts;
      for (int64_t point = 0; point < points_; ++point) {
        const auto share = static_cast<float>(prim::winograd_share(tile_, point, tap));
        if (share != 0)
          parts.push_back({weights_ + point * matrix_size + column * channels_, share});
      }
      for (int64_t channel = 0; channel < channels_; ++channel) {
        float weights[kPanel] = {};
        for (const Part& part : parts) {
          for (int64_t i = 0; i < kPanel; ++i)
            weights[i] += part.share * part.weights[channel * kPanel + i];
        }
        for (int64_t y = 0; y < target.height; ++y) {
          for (int64_t x = 0; x < target.width; ++x) {
            const float input = pixels[(y + tap / 3) * (tile_ + 2) + x + tap % 3][channel];
            for (int64_t i = 0; i < kPanel; ++i) sums[y][x][i] += input * weights[i];
          }
        }
      }
    }
    for (int64_t y = 0; y < target.height; ++y) {
      kernels_.store({sums[y][0], kPanel}, target.c.from(y * target.line_rows, 0), target.width,
                     columns);
    }
  }

  Epilogue epilogue_;
  const int64_t tile_;
  const int64_t points_;
  Patches patches_;
  const WinogradTransforms transforms_;

  int64_t channels_ = 0;
  int64_t outputs_ = 0;
  int64_t blocks_ = 0;
  int64_t chunks_ = 0;
  int workers_ = 1;

  ScratchPart<float> zeros_;
  ScratchPart<int64_t> held_block_;
  ScratchPart<float> inputs_;    // [points, patches, channels]
  ScratchPart<float> products_;  // [points, patches, kChunkColumns]
  ScratchPart<std::byte> epilogue_scratch_;
  int64_t patch_stride_ = 0;
  int64_t input_stride_ = 0;
  int64_t product_stride_ = 0;

  const float* input_ = nullptr;
  const float* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> create_winograd(const KernelRequest& request, Isa isa) {
  return std::make_unique<WinogradKernel>(request, isa);
}

}  // namespace oarlock::cpu::gemm
