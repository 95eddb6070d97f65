// Convolutions with narrow groups, alone or between an expansion and a projection.
//
// A step fills the plane of one strip of channels, by copying or by the expansion, and slides the
// windows over it at once, so the expanded image never exists. If the planes of all strips fit in
// the cache together, the step goes on to project its few lines. If not, or if that would leave
// threads idle, the strips are divided among the threads and the projection follows as a product.
#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/block_product.h"
#include "backends/cpu/gemm/conv/activation.h"
#include "backends/cpu/gemm/conv/planes.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/fine_partition.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/gemm_kernel.h"
#include "backends/cpu/gemm/partition.h"
#include "backends/cpu/gemm/scratch.h"
#include "program/primitives/window.h"

namespace oarlock::cpu {
namespace gemm {
namespace {

// Input pixels: enough to be worth a step's calls. A large first-level cache has room for more.
constexpr int64_t kFewestStepPixels = 128;
// An image up to this size is one step, and then all strips can use the same plane.
constexpr int64_t kWholeImagePixels = 400;
constexpr int64_t kTilesPerWorker = 4;
// A worker that joins a band halfway fills some lines a second time, and must make up for each.
constexpr int64_t kLinesPerSharedLine = 5;

class PlaneConvKernel final : public GemmKernel {
 public:
  PlaneConvKernel(const KernelRequest& request, Isa isa)
      : GemmKernel(isa),
        isa_(isa),
        routines_(plane_kernels(isa)),
        stages_(request.op),
        epilogue_(request, isa, stages_.first_extra),
        planes_(request.op.attributes, routines_.strip),
        channels_(request.op.attributes.integer("channels")),
        group_(channels_ / request.op.attributes.integer("groups")),
        strips_(ceil_div(channels_, routines_.strip)) {
    const Attributes& attributes = request.op.attributes;
    if (stages_.expansion) expanded_.emplace(attributes.program("expanded"), isa);
    if (stages_.projection) filtered_.emplace(attributes.program("filtered"), isa);
  }

  std::string_view name() const override {
    if (expanded_ || filtered_) return "conv.separable";
    return group_ == 1 ? "conv.depthwise_planes" : "conv.grouped_planes";
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& input = shapes.inputs[0];
    const Layout& output = shapes.outputs[0];
    depth_ = input.dim(-1);
    outputs_ = output.dim(-1);
    rows_ = output.count(0, output.rank() - 1);
    filtered_stride_ = filtered_ ? round_up(channels_, routines_.strip / 2) : channels_;
    epilogue_.prepare(shapes);
    planes_.prepare(shapes);

    const double per_channel =
        (expanded_ ? static_cast<double>(input.count()) : 0) +
        static_cast<double>(rows_) *
            static_cast<double>(planes_.tap_count() * group_ + (filtered_ ? outputs_ : 0));
    const double flops = 2 * per_channel * static_cast<double>(channels_);
    // Moving the pixels takes about as long as the arithmetic of small windows.
    workers_ = workers_for(flops / static_cast<double>(kernels_.lanes), shapes.threads);
    divide(input.dim(0) * planes_.bands());
    const int64_t narrowest = planes_.width() / planes_.bands();
    slide_ = choose_slider(isa_, group_, narrowest, routines_.strip);
    slide_last_ =
        choose_slider(isa_, group_, narrowest, channels_ - (strips_ - 1) * routines_.strip);

    ScratchLayout scratch;
    // The extra line keeps the planes out of each other's cache sets.
    plane_stride_ = planes_.steps() == 1 ? 0 : planes_.plane_floats() | routines_.strip;
    plane_floats_ = (ceil_div(strips_, parts_) - 1) * plane_stride_ + planes_.plane_floats();
    held_ = scratch.add<Held>(1, workers_);
    places_ = scratch.add<int64_t>(planes_.most_pixels(), workers_);
    taps_ = scratch.add<int64_t>(planes_.step_lines() * planes_.tap_count(), workers_);
    plane_ = scratch.add<float>(plane_floats_, workers_);
    program_scratch_ = scratch.add<std::byte>(
        std::max({epilogue_.scratch_bytes(), expanded_ ? expanded_->scratch_bytes() : 0,
                  filtered_ ? filtered_->scratch_bytes() : 0}),
        workers_);
    if (projects_steps_) {
      const int64_t step_rows = planes_.step_lines() * planes_.band_width();
      filtered_image_ = scratch.add<float>(step_rows * filtered_stride_, workers_);
      projection_kernels_ = with_best_tile(
          kernels_, planes_.bands() == 1 ? step_rows : planes_.band_width(), outputs_);
    } else if (filtered_) {
      filtered_image_ = scratch.add<float>(rows_ * filtered_stride_);
      projection_ = Partition({1, rows_, outputs_, channels_}, kernels_, workers_);
      projection_kernels_ =
          with_best_tile(kernels_, projection_.block_rows(), projection_.block(0).columns);
    }
    return {scratch.bytes(), flops, workers_ > 1};
  }

  void run(const KernelArgs& args) override {
    std::byte* scratch = scratch_of(args);
    epilogue_.bind(args);
    args_ = &args;
    for (int worker = 0; worker < workers_; ++worker) *held_.in(scratch, worker) = {};
    for_each_tile(args.parallel, workers_, tiles_,
                  [&](int64_t tile, int worker) { run_step(tile, scratch, worker); });
    if (!filtered_ || projects_steps_) return;
    for_each_tile(args.parallel, projection_.workers(), projection_.blocks(),
                  [&](int64_t index, int worker) {
                    const Block block = projection_.block(index);
                    project(filtered_image_.in(scratch) + block.row * filtered_stride_, block,
                            program_scratch_.in(scratch, worker));
                  });
  }

 private:
  // What a worker's planes hold.
  struct Held {
    int64_t tile = -1;
    // The columns that are not zeros.
    int64_t first_place = 0;
    int64_t columns = -1;
  };

  // Tiles are numbered by band, then by part of the strips, then by step.
  void divide(int64_t bands) {
    const int64_t height = planes_.height();
    const bool is_small = height * planes_.line_pixels() <= kWholeImagePixels;
    const int64_t pixel_bytes = routines_.strip * int64_t{sizeof(float)};
    const int64_t step_pixels = std::max(kFewestStepPixels, cache_sizes().first / 4 / pixel_bytes);
    planes_.divide(is_small ? height : ceil_div(step_pixels, planes_.line_pixels()));
    const int64_t rows = planes_.step_lines() * planes_.band_width();
    const int64_t strip_floats = (planes_.steps() == 1 ? 0 : planes_.plane_floats()) +
                                 routines_.strip * (rows + (expanded_ ? depth_ : 0));
    const int64_t cache_floats = cache_sizes().second / static_cast<int64_t>(sizeof(float));
    parts_ = ceil_div(strips_, ceil_div(cache_floats, strip_floats));

    const int64_t shortest_run = std::max<int64_t>(kLinesPerSharedLine * planes_.shared_lines(), 1);
    const int64_t runs = bands * std::clamp<int64_t>(height / shortest_run, 1, planes_.steps());
    if (workers_ > 1 && (runs < workers_ || bands * planes_.steps() < workers_ * kTilesPerWorker)) {
      const int64_t wanted = planes_.steps() == 1 ? workers_ * kTilesPerWorker : workers_;
      parts_ = std::max(parts_, ceil_div(wanted, runs));
    }
    if (parts_ > 1 && runs < workers_) parts_ = round_up(parts_, workers_);
    parts_ = std::min(parts_, strips_);
    tiles_ = bands * parts_ * planes_.steps();
    projects_steps_ = filtered_ && parts_ == 1;
  }

  void run_step(int64_t tile, std::byte* scratch, int worker) const {
    Held& held = *held_.in(scratch, worker);
    const int64_t index = tile % planes_.steps();
    const int64_t part = tile / planes_.steps() % parts_;
    const bool continues = std::exchange(held.tile, tile) == tile - 1 && index > 0;
    const Planes::Step step = planes_.step(tile / planes_.steps() / parts_, index, continues);
    float* plane = plane_.in(scratch, worker);
    if (held.first_place != step.first_place || held.columns != step.input_columns.size()) {
      std::fill_n(plane, plane_floats_, 0.0F);
      held = {tile, step.first_place, step.input_columns.size()};
    }
    planes_.find_places(step, places_.in(scratch, worker));
    planes_.find_taps(step, taps_.in(scratch, worker));

    const int64_t row =
        (step.image * planes_.height() + step.lines.begin) * planes_.width() + step.columns.begin;
    const Target output = epilogue_.target();
    float* filtered = projects_steps_ ? filtered_image_.in(scratch, worker)
                                      : (filtered_ ? filtered_image_.in(scratch) : output.data) +
                                            row * filtered_stride_;
    const int64_t line_rows = projects_steps_ ? step.columns.size() : planes_.width();
    const std::optional<Clamp> clamp = filtered_
                                           ? filtered_->clamp(args_->in<float>(stages_.filter + 1))
                                           : as_clamp(output.finish);
    const Panels weights{args_->in<float>(stages_.filter), planes_.tap_count() * group_ * kPanel};
    std::byte* program_scratch = program_scratch_.in(scratch, worker);

    const int64_t begin = part * strips_ / parts_ * routines_.strip;
    const int64_t end = std::min((part + 1) * strips_ / parts_ * routines_.strip, channels_);
    for (int64_t channel = begin; channel < end; channel += routines_.strip) {
      const int64_t count = std::min(routines_.strip, end - channel);
      fill(step, channel, {{}, 0, places_.in(scratch, worker), plane, count}, program_scratch);
      (channel + count < channels_ ? slide_ : slide_last_)(
          {plane, taps_.in(scratch, worker), planes_.tap_count(), step.lines.size(),
           step.columns.size(), weights.from(0, channel), clamp.value_or(Clamp{}).from(channel),
           count, filtered + channel, filtered_stride_, line_rows * filtered_stride_,
           &planes_.runs()});
      plane += plane_stride_;
    }

    const int64_t lines_at_once = planes_.bands() == 1 ? step.lines.size() : 1;
    const int64_t rows = lines_at_once * step.columns.size();
    for (int64_t line = 0; line < step.lines.size(); line += lines_at_once) {
      float* first = filtered + line * line_rows * filtered_stride_;
      const int64_t first_row = row + line * planes_.width();
      if (filtered_) {
        filtered_->run_rest(first + begin, rows, end - begin, filtered_stride_, program_scratch);
        if (projects_steps_) project(first, {0, first_row, rows, 0, outputs_}, program_scratch);
      } else {
        const Target c = output.from(first_row, begin);
        if (!clamp) kernels_.store({c.data, c.row_stride}, c, rows, end - begin);
        epilogue_.run_rest(c, rows, end - begin, program_scratch);
      }
    }
  }

  // `fill` lacks its pixels.
  void fill(const Planes::Step& step, int64_t channel, PlaneFill fill, std::byte* scratch) const {
    const int64_t lines_at_once = planes_.bands() == 1 ? step.input_lines.size() : 1;
    fill.count = lines_at_once * step.input_columns.size();
    if (fill.count == 0) return;
    const Matrix input{args_->in<float>(0), depth_};
    for (int64_t line = step.input_lines.begin; line < step.input_lines.end;
         line += lines_at_once, fill.places += fill.count) {
      const int64_t pixel = (step.image * planes_.input_height() + line) * planes_.input_width() +
                            step.input_columns.begin;
      fill.pixels = input.from(pixel, expanded_ ? 0 : channel);
      if (expanded_) {
        routines_.expand(
            fill, depth_,
            Panels{args_->in<float>(stages_.expansion), depth_ * kPanel}.from(0, channel),
            expanded_->clamp(args_->in<float>(stages_.expansion + 1) + channel));
      } else {
        routines_.copy(fill);
      }
    }
    if (!expanded_ || !expanded_->has_rest()) return;
    planes_.for_each_matrix(
        step, [&](int64_t offset, int64_t rows, int64_t columns, int64_t row_stride) {
          expanded_->run_rest(fill.plane + offset, rows, columns, row_stride, scratch);
        });
  }

  void project(const float* filtered, const Block& block, std::byte* scratch) const {
    BlockProduct product{.a = {{filtered, filtered_stride_}, channels_},
                         .c = epilogue_.target().from(block.row, block.column),
                         .rows = block.rows,
                         .columns = block.columns,
                         .epilogue = &epilogue_,
                         .epilogue_scratch = scratch};
    product.use_packed({args_->in<float>(stages_.projection), channels_ * kPanel}, block.column,
                       outputs_);
    multiply_block(projection_kernels_, product);
  }

  const Isa isa_;
  const PlaneKernels routines_;
  const prim::SeparableInputs stages_;
  Epilogue epilogue_;
  Planes planes_;
  const int64_t channels_;
  const int64_t group_;
  const int64_t strips_;
  // Present with an expansion, and with a projection.
  std::optional<Activation> expanded_;
  std::optional<Activation> filtered_;

  int64_t depth_ = 0;
  int64_t outputs_ = 0;
  int64_t rows_ = 0;
  int workers_ = 1;
  int64_t parts_ = 0;
  int64_t tiles_ = 0;
  bool projects_steps_ = false;
  Partition projection_;
  MicroKernels projection_kernels_{};
  SlideWindows slide_ = nullptr;
  SlideWindows slide_last_ = nullptr;

  ScratchPart<Held> held_;
  ScratchPart<int64_t> places_;
  ScratchPart<int64_t> taps_;
  ScratchPart<float> plane_;
  ScratchPart<float> filtered_image_;
  ScratchPart<std::byte> program_scratch_;
  int64_t plane_stride_ = 0;
  int64_t plane_floats_ = 0;
  int64_t filtered_stride_ = 0;

  const KernelArgs* args_ = nullptr;  // Of the run in progress.
};

}  // namespace
}  // namespace gemm

std::unique_ptr<Kernel> create_plane_conv(const KernelRequest& request, Isa isa) {
  if (!gemm::is_float32(request)) return nullptr;
  return std::make_unique<gemm::PlaneConvKernel>(request, isa);
}

}  // namespace oarlock::cpu
