// 2-D convolutions with few channels in a group, such as the first of a network.
//
// Their taps are too short to be worth finding one by one. So a few lines of a group are copied
// with their padding, and then every window has its elements at the same offsets.
#include <algorithm>

#include "backends/cpu/gemm/conv/activation.h"
#include "backends/cpu/gemm/conv/special_convs.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "backends/cpu/window_axes.h"

namespace oarlock::cpu::gemm {
namespace {

constexpr int64_t kMostGroupInputs = 56;
constexpr int64_t kDeepestWindow = 512;
// Fewer would leave most of a vector idle.
constexpr int64_t kFewestGroupOutputs = 5;
// Beyond this, the copy would be mostly padding.
constexpr int64_t kWidestPad = 8;
constexpr int64_t kStepPixels = 200;
constexpr int64_t kTilesPerWorker = 4;

class DirectConvKernel final : public GemmKernel {
 public:
  DirectConvKernel(const KernelRequest& request, Isa isa, std::unique_ptr<Kernel> general)
      : GemmKernel(isa),
        routines_(plane_kernels(isa)),
        epilogue_(request, isa),
        down_(window_axes(request.op.attributes)[0]),
        across_(window_axes(request.op.attributes)[1]),
        groups_(request.op.attributes.integer("groups")),
        group_outputs_(request.op.attributes.integer("channels") / groups_),
        group_strips_(ceil_div(group_outputs_, routines_.strip)),
        general_(std::move(general)) {}

  std::string_view name() const override { return suits_ ? "conv.direct" : general_->name(); }

  KernelPlan prepare(const KernelShapes& shapes) override {
    KernelPlan plan = general_->prepare(shapes);
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    group_inputs_ = input.dim(3) / groups_;
    depth_ = shapes.inputs[1].dim(2);
    suits_ = input.count() > 0 && group_inputs_ <= kMostGroupInputs && depth_ <= kDeepestWindow &&
             std::ranges::max(shapes.dims) <= kWidestPad;
    if (!suits_) return plan;

    epilogue_.prepare(shapes);
    down_.pad = shapes.dims[0];
    across_.pad = shapes.dims[1];
    line_floats_ = (input.dim(2) + across_.pad + shapes.dims[3]) * group_inputs_;
    workers_ = plan.parallel ? shapes.threads : 1;
    steps_ = ceil_div(output.dim(1), ceil_div(kStepPixels, output.dim(2)));
    const int64_t wanted = workers_ > 1 ? workers_ * kTilesPerWorker : 1;
    parts_ = std::min(ceil_div(wanted, input.dim(0) * steps_), groups_ * group_strips_);
    if (input.dim(0) * steps_ * parts_ < wanted)
      steps_ = std::min(ceil_div(wanted, input.dim(0) * parts_), output.dim(1));

    const int64_t lines = ceil_div(output.dim(1), steps_);
    step_pixels_ = lines * output.dim(2);
    ScratchLayout scratch;
    offsets_ = scratch.add<int64_t>(depth_);
    places_ = scratch.add<int64_t>(step_pixels_);
    copy_ = scratch.add<float>(input_lines(lines) * line_floats_, workers_);
    epilogue_scratch_ = scratch.add<std::byte>(epilogue_.scratch_bytes(), workers_);
    plan.scratch_bytes = scratch.bytes();
    return plan;
  }

  void run(const KernelArgs& args) override {
    if (!suits_) return general_->run(args);
    epilogue_.bind(args);
    const Layout& output = args.shapes.outputs[0];
    int64_t* offset = offsets_.in(scratch_of(args));
    for (int64_t y = 0; y < down_.taps; ++y) {
      for (int64_t x = 0; x < across_.taps; ++x) {
        const int64_t tap =
            y * down_.dilation * line_floats_ + x * across_.dilation * group_inputs_;
        for (int64_t channel = 0; channel < group_inputs_; ++channel) *offset++ = tap + channel;
      }
    }
    int64_t* place = places_.in(scratch_of(args));
    for (int64_t y = 0; y < step_pixels_ / output.dim(2); ++y) {
      for (int64_t x = 0; x < output.dim(2); ++x)
        *place++ = y * down_.stride * line_floats_ + x * across_.stride * group_inputs_;
    }
    for_each_tile(args.parallel, workers_, output.dim(0) * steps_ * parts_,
                  [&](int64_t tile, int worker) { convolve(args, tile, worker); });
  }

 private:
  int64_t input_lines(int64_t lines) const {
    return down_.position(lines - 1, down_.taps - 1) + down_.pad + 1;
  }

  // Tiles are numbered by image, then by step, then by part of the strips of all groups.
  void convolve(const KernelArgs& args, int64_t tile, int worker) const {
    std::byte* scratch = scratch_of(args);
    const Layout& output = args.shapes.outputs[0];
    const int64_t image = tile / parts_ / steps_;
    const Range lines = part_of(output.dim(1), steps_, tile / parts_ % steps_);
    const Range strips = part_of(groups_ * group_strips_, parts_, tile % parts_);
    const int64_t rows = lines.size() * output.dim(2);
    const Target c =
        epilogue_.target().from((image * output.dim(1) + lines.begin) * output.dim(2), 0);
    const std::optional<Clamp> clamp = as_clamp(c.finish);
    const auto column_of = [&](int64_t strip) {
      return strip / group_strips_ * group_outputs_ + strip % group_strips_ * routines_.strip;
    };

    float* copy = copy_.in(scratch, worker);
    std::fill_n(copy, input_lines(lines.size()) * line_floats_, 0.0F);
    for (int64_t strip = strips.begin; strip < strips.end; ++strip) {
      const int64_t group = strip / group_strips_;
      const int64_t within = strip % group_strips_ * routines_.strip;
      if (strip == strips.begin || within == 0) copy_lines(args, image, lines, group, copy);
      const Panels weights{args.in<float>(1) + group * args.shapes.inputs[1].count(1, 4),
                           depth_ * kPanel};
      const int64_t column = column_of(strip);
      routines_.multiply_windows({copy, places_.in(scratch), rows, offsets_.in(scratch), depth_,
                                  weights.from(0, within), clamp.value_or(Clamp{}).from(column),
                                  std::min(routines_.strip, group_outputs_ - within),
                                  c.data + column, c.row_stride});
    }
    const Target part = c.from(0, column_of(strips.begin));
    const int64_t columns = column_of(strips.end) - column_of(strips.begin);
    if (!clamp) kernels_.store({part.data, part.row_stride}, part, rows, columns);
    epilogue_.run_rest(part, rows, columns, epilogue_scratch_.in(scratch, worker));
  }

  // Leaves the padding as it is.
  void copy_lines(const KernelArgs& args, int64_t image, Range lines, int64_t group,
                  float* copy) const {
    const Layout& input = args.shapes.inputs[0];
    const int64_t top = down_.position(lines.begin, 0);
    const int64_t end = std::min(top + input_lines(lines.size()), input.dim(1));
    for (int64_t y = std::max<int64_t>(top, 0); y < end; ++y) {
      const float* line = args.in<float>(0) + (image * input.dim(1) + y) * input.count(2, 4);
      float* target = copy + (y - top) * line_floats_ + across_.pad * group_inputs_;
      if (groups_ == 1) {
        std::copy_n(line, input.count(2, 4), target);
      } else {
        kernels_.copy({line + group * group_inputs_, input.dim(3)}, input.dim(2), group_inputs_,
                      target, group_inputs_);
      }
    }
  }

  const PlaneKernels routines_;
  Epilogue epilogue_;
  WindowAxis down_;
  WindowAxis across_;
  const int64_t groups_;
  const int64_t group_outputs_;
  const int64_t group_strips_;
  const std::unique_ptr<Kernel> general_;

  bool suits_ = false;
  int64_t group_inputs_ = 0;
  int64_t depth_ = 0;
  int64_t line_floats_ = 0;
  int64_t steps_ = 0;
  int64_t step_pixels_ = 0;
  int64_t parts_ = 0;
  int workers_ = 1;

  ScratchPart<int64_t> offsets_;
  ScratchPart<int64_t> places_;
  ScratchPart<float> copy_;
  ScratchPart<std::byte> epilogue_scratch_;
};

}  // namespace

std::unique_ptr<Kernel> with_direct_conv(const KernelRequest& request, Isa isa,
                                         std::unique_ptr<Kernel> general) {
  const Attributes& attributes = request.op.attributes;
  const Ints& kernel = attributes.ints("kernel");
  if (attributes.text("weights") != "panels" || kernel.size() != 2 || kernel == Ints{1, 1} ||
      attributes.integer("channels") / attributes.integer("groups") < kFewestGroupOutputs) {
    return general;
  }
  return std::make_unique<DirectConvKernel>(request, isa, std::move(general));
}

}  // namespace oarlock::cpu::gemm
