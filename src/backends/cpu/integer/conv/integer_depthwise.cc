// Cuts a depthwise convolution into lines of windows in a strip of channels, whose stacks and sums
// stay in the first-level cache.
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/integer/byte_dot.h"
#include "backends/cpu/integer/byte_tiles.h"
#include "backends/cpu/integer/conv/conv_loops.h"
#include "backends/cpu/integer/conv/integer_conv.h"
#include "backends/cpu/integer/integer_results.h"
#include "backends/cpu/kernels.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMostWindows = 32;  // Whose sums are finished at a time.
// Enough to repay stacking the weights.
constexpr int64_t kPatchWindows = 400;

// One axis, cut into the sides of patches.
struct PatchAxis {
  WindowAxis window{1, 1, 1};
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t parts = 1;

  // How many pixels so many windows read.
  int64_t span(int64_t windows) const {
    return (windows - 1) * window.stride + (window.taps - 1) * window.dilation + 1;
  }
};

class IntegerDepthwise final : public CpuKernel {
 public:
  IntegerDepthwise(const KernelRequest& request, Isa isa)
      : CpuKernel("integer_conv.depthwise"),
        loops_(conv_loops(isa)),
        has_byte_dot_(has_byte_dot(isa)),
        results_(request, isa) {
    const std::vector<WindowAxis> axes = window_axes(request.op.attributes);
    across_.window = axes.back();
    if (axes.size() == 2) down_.window = axes[0];
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const auto measure = [&](PatchAxis& axis, int index) {
      axis.window.pad = shapes.dims[index - 1];
      axis.inputs = shapes.inputs[0].dim(index);
      axis.outputs = y.dim(index);
    };
    if (y.rank() == 4) measure(down_, 1);
    measure(across_, y.rank() - 2);
    channels_ = y.dim(-1);
    strips_ = ceil_div(channels_, kStripColumns);
    const double flops = 2.0 * static_cast<double>(y.count()) *
                         static_cast<double>(down_.window.taps * across_.window.taps);
    workers_ = gemm::workers_for(flops / 8, shapes.threads);
    const int64_t width = std::min(across_.outputs, kPatchWindows);
    across_.parts = ceil_div(across_.outputs, width);
    down_.parts = ceil_div(down_.outputs, kPatchWindows / width);
    down_.parts = std::min(round_up(down_.parts, workers_), down_.outputs);
    items_ = y.dim(0) * down_.parts * across_.parts * strips_;
    if (items_ == 1) workers_ = 1;

    results_.prepare(shapes);
    const int64_t layers = ceil_div(down_.window.taps, 2);
    gemm::ScratchLayout scratch;
    weights_ = scratch.add<int32_t>(layers * across_.window.taps * kStripColumns, workers_);
    stacks_ = scratch.add<int32_t>(layers * across_.span(kMostWindows) * kStripColumns, workers_);
    lines_ = scratch.add<const uint8_t*>(down_.window.taps, workers_);
    sums_ = scratch.add<int32_t>((kMostWindows + kWindowUnit) * kStripColumns, workers_);
    results_scratch_ = scratch.add<std::byte>(results_.scratch_bytes(), workers_);
    return {scratch.bytes(), flops, workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    results_.bind(args);
    gemm::for_each_tile(args.parallel, workers_, items_, [&](int64_t item, int worker) {
      const int64_t index = item / strips_;
      convolve(args,
               {index / across_.parts / down_.parts,
                part_of(down_.outputs, down_.parts, index / across_.parts % down_.parts),
                part_of(across_.outputs, across_.parts, index % across_.parts),
                item % strips_ * kStripColumns},
               worker);
    });
  }

 private:
  // Of the output.
  struct Patch {
    int64_t image;
    Range lines;
    Range columns;
    int64_t channel;  // The first of a strip.
  };

  void convolve(const KernelArgs& args, const Patch& patch, int worker) const {
    std::byte* scratch = args.scratch.host();
    const ByteRows image = left_codes(args);
    int32_t excess[kStripColumns];
    const DepthwiseFilter filter{.height = down_.window.taps,
                                 .across = across_.window,
                                 .channels = std::min(kStripColumns, channels_ - patch.channel),
                                 .pixel_stride = channels_,
                                 .is_signed = image.is_signed,
                                 .zero_point = static_cast<uint8_t>(image.zero_point),
                                 .stacks = weights_.in(scratch, worker),
                                 .excess = excess};
    const DepthwiseLoops& loops = stack_weights(args, patch.channel, filter);
    // Sums wait for more of them as long as those follow in the output.
    SumBlock block{.data = sums_.in(scratch, worker),
                   .row_stride = kStripColumns,
                   .columns = filter.channels,
                   .column = patch.channel,
                   .excess = excess};
    const auto store = [&] {
      if (block.rows > 0) results_.store(block, results_scratch_.in(scratch, worker));
      block.rows = 0;
    };
    for (int64_t line = patch.lines.begin; line < patch.lines.end; ++line) {
      for (int64_t x = patch.columns.begin; x < patch.columns.end; x += kMostWindows) {
        const Range windows{x, std::min(x + kMostWindows, patch.columns.end)};
        const int64_t row = (patch.image * down_.outputs + line) * across_.outputs + x;
        if (row != block.row + block.rows || block.rows + windows.size() > kMostWindows) store();
        block.row = row - block.rows;
        loops.convolve(filter, find_line(args, patch, line, windows, worker),
                       block.data + block.rows * kStripColumns);
        block.rows += windows.size();
      }
    }
    store();
  }

  // Gives the loops that the filter is then ready for.
  const DepthwiseLoops& stack_weights(const KernelArgs& args, int64_t channel,
                                      const DepthwiseFilter& filter) const {
    const BytePanels codes = right_codes(args, channel);
    int32_t zero_points[kStripColumns] = {};
    int32_t any = 0;
    for (int64_t i = 0; i < filter.channels; ++i) {
      zero_points[i] = value_at(codes.zero_points, i);
      any |= zero_points[i];
    }
    const DepthwiseLoops& loops = has_byte_dot_ && any == 0 ? loops_.on_bytes : loops_.on_words;
    loops.stack_weights(filter, codes.data + channel, zero_points);
    return loops;
  }

  DepthwiseLine find_line(const KernelArgs& args, const Patch& patch, int64_t line, Range windows,
                          int worker) const {
    const int64_t left = across_.window.position(windows.begin, 0);
    const int64_t columns = across_.span(windows.size());
    const Range inside = steps_within(left, 1, columns, 0, across_.inputs);
    const std::span lines(lines_.in(args.scratch.host(), worker), down_.window.taps);
    for (int64_t tap = 0; tap < down_.window.taps; ++tap) {
      const int64_t y = down_.window.position(line, tap);
      lines[tap] = nullptr;
      if (y < 0 || y >= down_.inputs || inside.size() == 0) continue;
      const int64_t pixel = (patch.image * down_.inputs + y) * across_.inputs + left + inside.begin;
      lines[tap] = args.in<uint8_t>(0) + pixel * channels_ + patch.channel;
    }
    return {.lines = lines,
            .columns = columns,
            .inside = inside,
            .windows = windows.size(),
            .stacks = stacks_.in(args.scratch.host(), worker),
            .width = across_.span(kMostWindows)};
  }

  const ConvLoops loops_;
  const bool has_byte_dot_;
  IntegerResults results_;
  PatchAxis down_;
  PatchAxis across_;

  int64_t channels_ = 0;
  int64_t strips_ = 0;
  int64_t items_ = 0;
  int workers_ = 1;
  gemm::ScratchPart<int32_t> weights_;
  gemm::ScratchPart<int32_t> stacks_;
  gemm::ScratchPart<const uint8_t*> lines_;
  gemm::ScratchPart<int32_t> sums_;
  gemm::ScratchPart<std::byte> results_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> create_integer_depthwise(const KernelRequest& request, Isa isa) {
  return std::make_unique<IntegerDepthwise>(request, isa);
}

}  // namespace oarlock::cpu
