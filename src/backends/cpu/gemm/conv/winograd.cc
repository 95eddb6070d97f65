// A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) or F(2 x 2, 3 x 3).
//
// A worker transforms a block of patches, multiplies each of their points by that point's weights
// for some output channels, and transforms those back, all within its own cache. Weights that come
// in panels are transformed on the way, for every block, and then the shapes decide on the tile.
// Only those may have groups, each of which is a convolution of its own.
#include <atomic>
#include <utility>

#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/conv/few_patches.h"
#include "backends/cpu/gemm/conv/patches.h"
#include "backends/cpu/gemm/conv/special_convs.h"
#include "backends/cpu/gemm/conv/winograd_loops.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/fine_partition.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/window_axes.h"
#include "program/primitives/window.h"

namespace oarlock::cpu::gemm {
namespace {

constexpr int64_t kChunkColumns = 4 * kPanel;
// Each block reads or transforms all the weights, so it must have enough patches to be worth that.
constexpr int64_t kBlockPatches = 27;
constexpr int64_t kBlockPatchesForLargeWeights = 66;
constexpr int64_t kLargeWeightFloats = 1 << 20;
// So many weights of each tap are transformed at a time, if the second-level cache has room.
constexpr int64_t kMostSliceFloats = 4096;

int64_t second_cache_floats() { return cache_sizes().second / int64_t{sizeof(float)}; }

class WinogradKernel final : public GemmKernel {
 public:
  // `general` is null for weights that are transformed already.
  WinogradKernel(const KernelRequest& request, Isa isa, std::unique_ptr<Kernel> general)
      : GemmKernel(isa),
        isa_(isa),
        epilogue_(request, isa),
        dilations_(request.op.attributes.ints("dilations")),
        groups_(request.op.attributes.integer("groups")),
        patches_(request.op.attributes),
        general_(std::move(general)),
        tile_(general_ ? 0 : request.op.attributes.integer("tile")) {}

  std::string_view name() const override { return tile_ ? "conv.winograd" : general_->name(); }

  KernelPlan prepare(const KernelShapes& shapes) override {
    channels_ = shapes.inputs[0].dim(3) / groups_;
    outputs_ = shapes.outputs[0].dim(3) / groups_;
    const KernelPlan direct = general_ ? general_->prepare(shapes) : KernelPlan{};
    if (general_) tile_ = choose_tile(shapes);
    if (tile_ == 0) return direct;
    routines_ = winograd_kernels(tile_, isa_);
    points_ = (tile_ + 2) * (tile_ + 2);
    patches_.prepare(shapes, tile_);
    epilogue_.prepare(shapes);
    divide(shapes.threads);

    int64_t block_patches = ceil_div(patches_.count(), blocks_);
    if (has_few_patches(tile_)) {
      routines_.multiply = few_patch_products(isa_);
      block_patches = round_up(block_patches, FewPatches::kGroup);
      slice_depth_ = FewPatches::kSlice;
      slices_ = ceil_div(channels_, slice_depth_);
    } else {
      const int64_t floats =
          std::clamp<int64_t>(second_cache_floats() / 32, 1024, kMostSliceFloats);
      slices_ = general_ ? ceil_div(channels_, floats / routines_.strip) : 1;
      slice_depth_ = round_up(ceil_div(channels_, slices_), kPanel);
    }
    product_columns_ =
        general_ ? routines_.strip : std::min(kChunkColumns, round_up(outputs_, kPanel));
    product_kernels_ = with_best_tile(kernels_, block_patches, product_columns_);
    // The extra line keeps the points of a patch out of each other's cache sets.
    input_stride_ = (block_patches * slice_depth_) | kPanel;
    slice_stride_ = points_ * input_stride_;
    product_stride_ = (block_patches * product_columns_) | kPanel;
    ScratchLayout scratch;
    zeros_ = scratch.add<float>(groups_ * channels_);
    held_block_ = scratch.add<int64_t>(1, workers_);
    inputs_ = scratch.add<float>(slices_ * slice_stride_, workers_);
    point_weights_ = scratch.add<float>(
        general_ ? 2 * slice_depth_ * (tile_ + 2) * routines_.strip : 0, workers_);
    products_ = scratch.add<float>(points_ * product_stride_, workers_);
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers_);
    return {std::max(direct.scratch_bytes, scratch.bytes()),
            2.0 * 9 * channels_ * shapes.outputs[0].count(), direct.parallel || workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    if (tile_ == 0 || !run_if_finite(args)) general_->run(args);
  }

 private:
  // Some patches, for one group.
  struct PatchBlock {
    Patches::Place first;
    int64_t count;
    int64_t group;
  };

  // `patches_` is prepared for the tile.
  bool has_few_patches(int64_t tile) const {
    return general_ && tile == 4 && patches_.count() <= FewPatches::kMost;
  }

  // 0 for the direct algorithm. Costs count rows of a product of all channels with all outputs.
  int64_t choose_tile(const KernelShapes& shapes) {
    if (channels_ == 0) return 0;
    const Layout& output = shapes.outputs[0];
    // Fewer rows wait for their own sums.
    const auto rows = [](int64_t count) { return std::max(static_cast<double>(count), 5.0); };
    double best_cost = 9 * rows(output.count(0, 3));
    // The direct algorithm skips what lies far out in the padding.
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t outside = std::min({shapes.dims[axis], dilations_[axis], output.dim(axis + 1)});
      if (outside > 1)
        best_cost *=
            1 - static_cast<double>(2 * outside) / static_cast<double>(3 * output.dim(axis + 1));
    }
    // Fitted to measurements: what transforming the patches adds, and what the weights do.
    const double overhead =
        1.1 + 16 / static_cast<double>(channels_) + 8 / static_cast<double>(outputs_);
    constexpr double kWeightRows = 5;
    int64_t best = 0;
    for (const int64_t tile : {2, 4}) {
      patches_.prepare(shapes, tile);
      const auto in_groups = static_cast<double>(round_up(patches_.count(), FewPatches::kGroup));
      const double per_point = has_few_patches(tile)
                                   ? in_groups * (overhead + 0.25) + 2
                                   : rows(patches_.count()) * overhead + kWeightRows;
      const double cost = static_cast<double>((tile + 2) * (tile + 2)) * per_point;
      if (cost >= best_cost) continue;
      best = tile;
      best_cost = cost;
    }
    return best;
  }

  // Tiles are numbered by block of patches, then by group, then by chunk of outputs.
  void divide(int threads) {
    const int64_t count = patches_.count();
    const int64_t weights = points_ * channels_ * outputs_;
    workers_ = workers_for(static_cast<double>(groups_ * weights) *
                               std::max(count, kernels_.tile_rows) / kernels_.lanes,
                           threads);
    const bool are_dear = general_ || weights > kLargeWeightFloats;
    // Narrow layers leave room in the cache for more, and need them to repay each product's call.
    const int64_t room =
        second_cache_floats() / 2 / (points_ * (channels_ + std::min(outputs_, kChunkColumns)));
    blocks_ =
        ceil_div(count, are_dear ? kBlockPatchesForLargeWeights
                                 : std::clamp(room, kBlockPatches, kBlockPatchesForLargeWeights));
    chunk_columns_ = kChunkColumns;
    const auto is_uneven = [&] {
      const int64_t tiles = blocks_ * groups_ * ceil_div(outputs_, chunk_columns_);
      return tiles % workers_ != 0 && tiles < 4 * workers_;
    };
    while (is_uneven() && are_dear && chunk_columns_ > routines_.strip) chunk_columns_ /= 2;
    while (is_uneven() && count / (blocks_ + 1) >= kernels_.tile_rows) ++blocks_;
    chunks_ = ceil_div(outputs_, chunk_columns_);
    if (blocks_ * groups_ * chunks_ == 1) workers_ = 1;
  }

  bool run_if_finite(const KernelArgs& args) {
    std::byte* scratch = scratch_of(args);
    epilogue_.bind(args);
    input_ = args.in<float>(0);
    weights_ = {args.in<float>(1), (general_ ? 9 : 1) * channels_ * kPanel};
    std::fill_n(zeros_.in(scratch), groups_ * channels_, 0.0F);
    for (int worker = 0; worker < workers_; ++worker) *held_block_.in(scratch, worker) = -1;
    std::atomic<bool> finite = true;
    for_each_tile(
        args.parallel, workers_, blocks_ * groups_ * chunks_, [&](int64_t index, int worker) {
          if (finite &&
              !convolve(index / chunks_, index % chunks_ * chunk_columns_, scratch, worker))
            finite = false;
        });
    return finite;
  }

  // Gives whether all sums were finite. `column` counts within the group.
  bool convolve(int64_t index, int64_t column, std::byte* scratch, int worker) const {
    const Range range = part_of(patches_.count(), blocks_, index / groups_);
    const PatchBlock block{patches_.place_of(range.begin), range.size(), index % groups_};
    // A worker's consecutive chunks share a block.
    if (std::exchange(*held_block_.in(scratch, worker), index) != index) {
      transform_input(block, zeros_.in(scratch), inputs_.in(scratch, worker));
    }
    const int64_t end = std::min(column + chunk_columns_, outputs_);
    for (int64_t at = column; at < end; at += product_columns_) {
      const int64_t columns = std::min(product_columns_, end - at);
      if (general_) {
        transform_and_multiply(block, at, scratch, worker);
      } else {
        multiply(block.count, at, columns, scratch, worker);
      }
      if (!transform_output(block, at, columns, scratch, worker)) return false;
    }
    patches_.run_rest(epilogue_, block.first, block.count, block.group * outputs_ + column,
                      end - column, epilogue_scratch_.in(scratch, worker));
    return true;
  }

  void transform_input(const PatchBlock& block, const float* zeros, float* inputs) const {
    auto [place, count, group] = block;
    Patches::Pixels pixels;
    for (; count > 0; --count, inputs += slice_depth_, patches_.advance(place)) {
      patches_.find_pixels(place, input_, zeros, pixels);
      float* points = inputs;
      for (int64_t channel = 0; channel < channels_; channel += slice_depth_) {
        routines_.input(pixels.data(), group * channels_ + channel,
                        std::min(slice_depth_, channels_ - channel), points, input_stride_);
        points += slice_stride_;
      }
    }
  }

  Panels weights_of(int64_t point, int64_t column) const {
    return {weights_.from(0, column).data + point * round_up(outputs_, kPanel) * channels_,
            weights_.panel_stride};
  }

  void multiply(int64_t patches, int64_t column, int64_t columns, std::byte* scratch,
                int worker) const {
    const int64_t next_column = column + columns < outputs_ ? column + columns : 0;
    for (int64_t point = 0; point < points_; ++point) {
      const Panels next =
          point + 1 < points_ ? weights_of(point + 1, column) : weights_of(0, next_column);
      multiply_block(
          product_kernels_,
          {.a = {{inputs_.in(scratch, worker) + point * input_stride_, slice_depth_}, channels_},
           .packed = weights_of(point, column),
           .b = {nullptr, 0, 0},
           .c = {products_.in(scratch, worker) + point * product_stride_, product_columns_},
           .rows = patches,
           .columns = round_up(columns, kPanel),
           .next = next.data});
    }
  }

  void transform_and_multiply(const PatchBlock& block, int64_t column, std::byte* scratch,
                              int worker) const {
    const int64_t group_columns = round_up(outputs_, kPanel);
    const Panels weights = weights_.from(0, block.group * group_columns + column);
    const Panels next_strip = column + routines_.strip < outputs_
                                  ? weights.from(0, routines_.strip)
                                  : weights_.from(0, (block.group + 1) % groups_ * group_columns);
    const float* inputs = inputs_.in(scratch, worker);
    const int64_t slices_ahead = has_few_patches(tile_) && slices_ > 1 ? 2 : 1;
    for (int64_t channel = 0; channel < channels_; channel += slice_depth_) {
      const int64_t end = std::min(channel + slice_depth_, channels_);
      const int64_t ahead = channel / slice_depth_ + slices_ahead;
      const Panels next =
          (ahead < slices_ ? weights : next_strip).from(ahead % slices_ * slice_depth_, 0);
      routines_.multiply({.inputs = {inputs, slice_depth_},
                          .input_stride = input_stride_,
                          .patches = block.count,
                          .depth = end - channel,
                          .weights = weights.from(channel, 0),
                          .tap_stride = channels_ * kPanel,
                          .columns = std::min(routines_.strip, outputs_ - column),
                          .next_weights = next.data,
                          .point_weights = point_weights_.in(scratch, worker),
                          .products = products_.in(scratch, worker),
                          .product_stride = product_stride_,
                          .accumulate = channel > 0});
      inputs += slice_stride_;
    }
  }

  // The transforms spread an infinity or NaN to outputs whose windows do not hold it. Such a patch
  // is done again directly, unless `general_` can do that for all of them: then this gives false.
  bool transform_output(const PatchBlock& block, int64_t column, int64_t columns,
                        std::byte* scratch, int worker) const {
    auto [place, count, group] = block;
    const float* products = products_.in(scratch, worker);
    const Target output = epilogue_.target().from(0, group * outputs_ + column);
    for (; count > 0; --count, products += product_columns_, patches_.advance(place)) {
      const TileTarget target = patches_.target(place, output);
      if (routines_.output(products, product_stride_, columns, target)) continue;
      if (general_) return false;
      Patches::Pixels pixels;
      patches_.find_pixels(place, input_, zeros_.in(scratch), pixels);
      for (int64_t done = 0; done < columns; done += kPanel) {
        convolve_directly(pixels, column + done, std::min(kPanel, columns - done),
                          {target.c.from(0, done), target.line_rows, target.height, target.width});
      }
    }
    return true;
  }

  // One panel of one patch, with the taps recovered from the transformed weights.
  void convolve_directly(const Patches::Pixels& pixels, int64_t column, int64_t columns,
                         const TileTarget& target) const {
    constexpr int64_t kLargestTile = 4;
    float sums[kLargestTile][kLargestTile][kPanel] = {};
    for (int64_t tap = 0; tap < 9; ++tap) {
      struct Part {
        const float* weights;
        float share;
      };
      SmallVector<Part, 4> parts;
      for (int64_t point = 0; point < points_; ++point) {
        const auto share = static_cast<float>(prim::winograd_share(tile_, point, tap));
        if (share != 0) parts.push_back({weights_of(point, column).data, share});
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

  const Isa isa_;
  Epilogue epilogue_;
  const Ints& dilations_;
  const int64_t groups_;
  Patches patches_;
  const std::unique_ptr<Kernel> general_;

  int64_t tile_;  // 0 while `general_` does the work.
  int64_t points_ = 0;
  WinogradKernels routines_{};
  MicroKernels product_kernels_{};
  int64_t channels_ = 0;  // Of a group, as are the outputs.
  int64_t outputs_ = 0;
  int64_t blocks_ = 0;
  int64_t chunks_ = 0;
  int64_t chunk_columns_ = 0;
  int64_t product_columns_ = 0;
  int64_t slices_ = 0;
  int64_t slice_depth_ = 0;
  int workers_ = 1;

  ScratchPart<float> zeros_;
  ScratchPart<int64_t> held_block_;
  ScratchPart<float> inputs_;  // [slices, points, patches, slice_depth_]
  ScratchPart<float> point_weights_;
  ScratchPart<float> products_;  // [points, patches, product_columns_]
  ScratchPart<std::byte> epilogue_scratch_;
  int64_t input_stride_ = 0;
  int64_t slice_stride_ = 0;
  int64_t product_stride_ = 0;

  const float* input_ = nullptr;
  Panels weights_;
};

}  // namespace

std::unique_ptr<Kernel> create_winograd(const KernelRequest& request, Isa isa) {
  return std::make_unique<WinogradKernel>(request, isa, nullptr);
}

std::unique_ptr<Kernel> with_winograd(const KernelRequest& request, Isa isa,
                                      std::unique_ptr<Kernel> general) {
  const Attributes& attributes = request.op.attributes;
  if (attributes.text("weights") != "panels" || attributes.ints("kernel") != Ints{3, 3} ||
      attributes.ints("strides") != Ints{1, 1}) {
    return general;
  }
  return std::make_unique<WinogradKernel>(request, isa, std::move(general));
}

}  // namespace oarlock::cpu::gemm
