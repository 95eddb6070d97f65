// A depthwise convolution has no depth for a dot product to run along, so it multiplies floats,
// which hold its few terms exactly. A patch of the image is widened once, padding included, into a
// plane that stays in the first-level cache.
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/integer/byte_tiles.h"
#include "backends/cpu/integer/conv/conv_loops.h"
#include "backends/cpu/integer/conv/integer_conv.h"
#include "backends/cpu/integer/integer_results.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/window_axes.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kPlanePixels = 320;
constexpr int64_t kPlaneWidth = 32;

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
  int64_t most_windows() const { return ceil_div(outputs, parts); }
  // A wide window gets a larger plane, which would otherwise be mostly overlap.
  void cut(int64_t pixels) {
    const int64_t spare = std::max(pixels - span(1), span(1));
    parts = ceil_div(outputs, spare / window.stride + 1);
  }
};

class IntegerDepthwise final : public CpuKernel {
 public:
  IntegerDepthwise(const KernelRequest& request, Isa isa)
      : CpuKernel("integer_conv.depthwise"), loops_(conv_loops(isa)), results_(request, isa) {
    const std::vector<WindowAxis> axes = window_axes(request.op.attributes);
    across_.window = axes.back();
    if (axes.size() == 2) down_.window = axes[0];
    taps_.resize(down_.window.taps * across_.window.taps);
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
    across_.cut(down_.outputs == 1 ? kPlanePixels / down_.span(1) : kPlaneWidth);
    plane_width_ = across_.span(across_.most_windows());
    down_.cut(kPlanePixels / plane_width_);
    for (int64_t tap = 0; tap < std::ssize(taps_); ++tap) {
      taps_[tap] = offset_of(tap / across_.window.taps * down_.window.dilation,
                             tap % across_.window.taps * across_.window.dilation);
    }
    channels_ = y.dim(-1);
    strips_ = ceil_div(channels_, kStripColumns);
    items_ = y.dim(0) * down_.parts * across_.parts * strips_;
    const double flops = 2.0 * static_cast<double>(y.count()) * static_cast<double>(taps_.size());
    workers_ = items_ > 1 ? gemm::workers_for(flops / 4, shapes.threads) : 1;

    results_.prepare(shapes);
    const int64_t windows = round_up(down_.most_windows() * across_.most_windows(), kWindowUnit);
    gemm::ScratchLayout scratch;
    plane_ = scratch.add<float>(offset_of(down_.span(down_.most_windows()), 0), workers_);
    weights_ = scratch.add<float>(std::ssize(taps_) * kPlaneChannels, workers_);
    windows_ = scratch.add<int32_t>(windows, workers_);
    sums_ = scratch.add<int32_t>(windows * kStripColumns, workers_);
    results_scratch_ = scratch.add<std::byte>(results_.scratch_bytes(), workers_);
    return {scratch.bytes(), flops, workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    results_.bind(args);
    gemm::for_each_tile(args.parallel, workers_, items_, [&](int64_t item, int worker) {
      const int64_t index = item / strips_;
      const Patch patch{index / across_.parts / down_.parts,
                        part_of(down_.outputs, down_.parts, index / across_.parts % down_.parts),
                        part_of(across_.outputs, across_.parts, index % across_.parts)};
      convolve(args, patch, item % strips_ * kStripColumns, worker);
    });
  }

 private:
  // Of the output.
  struct Patch {
    int64_t image;
    Range lines;
    Range columns;
  };

  int32_t offset_of(int64_t line, int64_t column) const {
    return static_cast<int32_t>((line * plane_width_ + column) * kPlaneChannels);
  }

  void convolve(const KernelArgs& args, const Patch& patch, int64_t first, int worker) const {
    std::byte* scratch = args.scratch.host();
    float* plane = plane_.in(scratch, worker);
    float* weights = weights_.in(scratch, worker);
    int32_t* sums = sums_.in(scratch, worker);
    const std::span windows = list_windows(patch, windows_.in(scratch, worker));
    const int64_t count = std::min(kStripColumns, channels_ - first);
    for (int64_t done = 0; done < count; done += kPlaneChannels) {
      const int64_t channels = std::min(kPlaneChannels, count - done);
      fill_plane(args, patch, {first + done, first + done + channels}, done == 0, plane);
      center_weights(args, first + done, channels, weights);
      loops_.filter(plane, windows, taps_, weights, sums + done);
    }
    // Whole lines follow each other in the output.
    const int64_t lines_at_once = across_.parts == 1 ? patch.lines.size() : 1;
    for (int64_t line = patch.lines.begin; line < patch.lines.end; line += lines_at_once) {
      const SumBlock block{
          .data = sums + (line - patch.lines.begin) * patch.columns.size() * kStripColumns,
          .row_stride = kStripColumns,
          .rows = lines_at_once * patch.columns.size(),
          .columns = count,
          .row = (patch.image * down_.outputs + line) * across_.outputs + patch.columns.begin,
          .column = first};
      results_.store(block, results_scratch_.in(scratch, worker));
    }
  }

  std::span<const int32_t> list_windows(const Patch& patch, int32_t* windows) const {
    size_t count = 0;
    for (int64_t line = 0; line < patch.lines.size(); ++line) {
      for (int64_t column = 0; column < patch.columns.size(); ++column)
        windows[count++] = offset_of(line * down_.window.stride, column * across_.window.stride);
    }
    while (count % kWindowUnit != 0) windows[count++] = 0;
    return {windows, count};
  }

  // The padding lies in the same places for all channels, so only the first ones need write it.
  void fill_plane(const KernelArgs& args, const Patch& patch, Range channels, bool writes_padding,
                  float* plane) const {
    const ByteRows image = left_codes(args);
    int32_t zero_points[kPlaneChannels];
    std::ranges::fill(zero_points, image.zero_point);
    const int64_t top = down_.window.position(patch.lines.begin, 0);
    const int64_t left = across_.window.position(patch.columns.begin, 0);
    const int64_t width = across_.span(patch.columns.size());
    const Range columns = steps_within(left, 1, width, 0, across_.inputs);
    for (int64_t line = 0; line < down_.span(patch.lines.size()); ++line) {
      const Range inside = top + line >= 0 && top + line < down_.inputs ? columns : Range{0, 0};
      if (writes_padding) {
        std::fill(plane + offset_of(line, 0), plane + offset_of(line, inside.begin), 0.0F);
        std::fill(plane + offset_of(line, inside.end), plane + offset_of(line, width), 0.0F);
      }
      if (inside.size() == 0) continue;
      const int64_t pixel =
          (patch.image * down_.inputs + top + line) * across_.inputs + left + inside.begin;
      loops_.center({args.in<uint8_t>(0) + pixel * channels_ + channels.begin, channels_,
                     inside.size(), channels.size(), image.is_signed},
                    zero_points, plane + offset_of(line, inside.begin));
    }
  }

  void center_weights(const KernelArgs& args, int64_t first, int64_t count, float* weights) const {
    const BytePanels codes = right_codes(args, first);
    int32_t zero_points[kPlaneChannels] = {};
    for (int64_t i = 0; i < count; ++i) zero_points[i] = value_at(codes.zero_points, i);
    loops_.center({args.in<uint8_t>(1) + first, channels_, std::ssize(taps_), count, true},
                  zero_points, weights);
  }

  const ConvLoops loops_;
  IntegerResults results_;
  PatchAxis down_;
  PatchAxis across_;

  std::vector<int32_t> taps_;  // Their offsets in a plane.
  int64_t plane_width_ = 0;
  int64_t channels_ = 0;
  int64_t strips_ = 0;
  int64_t items_ = 0;
  int workers_ = 1;
  gemm::ScratchPart<float> plane_;
  gemm::ScratchPart<float> weights_;
  gemm::ScratchPart<int32_t> windows_;
  gemm::ScratchPart<int32_t> sums_;
  gemm::ScratchPart<std::byte> results_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> create_integer_depthwise(const KernelRequest& request, Isa isa) {
  return std::make_unique<IntegerDepthwise>(request, isa);
}

}  // namespace oarlock::cpu
