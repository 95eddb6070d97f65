// Conv, Pool and OverlapAdd.
#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/lines.h"
#include "backends/gpu/kernels/product.h"
#include "base/element.h"
#include "base/math.h"

namespace oarlock::gpu {
namespace {

// The host's side of code/window.cl.
class Window {
 public:
  explicit Window(const Operation& op)
      : kernel_(op.attributes.ints("kernel")),
        strides_(op.attributes.ints("strides")),
        dilations_(op.attributes.ints("dilations")) {}

  const Ints& kernel() const { return kernel_; }

  // Both layouts have the spatial axes from 1 on. `pads` are those before, and then those after.
  Launcher& add_to(Launcher& launcher, const Layout& image, const Layout& windows,
                   std::span<const int64_t> pads) const {
    const size_t rank = kernel_.size();
    for (size_t i = rank; i < kMostSpatialAxes; ++i) launcher.add({1, 1, 1, 1, 1, 0, 0});
    for (size_t i = 0; i < rank; ++i) {
      launcher.add({image.shape[i + 1], windows.shape[i + 1], kernel_[i], strides_[i],
                    dilations_[i], pads[i], rank + i < pads.size() ? pads[rank + i] : 0});
    }
    return launcher;
  }

 private:
  const Ints& kernel_;
  const Ints& strides_;
  const Ints& dilations_;
};

class ConvKernel final : public GpuKernel {
 public:
  ConvKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        window_(request.op),
        groups_(request.op.attributes.integer("groups")),
        is_plain_(request.op.attributes.text("weights") == "plain"),
        is_direct_(request.op.attributes.integer("channels") / groups_ <= kFewOutputs),
        result_(request, builder),
        launcher_(builder, source_for(request)) {
    set_name(is_direct_ ? "conv.direct" : "conv.tiled");
  }

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    const Layout& y = shapes.outputs[0];
    const int64_t inputs = x.dim(-1) / groups_;
    const int64_t outputs = y.dim(-1) / groups_;
    int64_t depth = inputs;
    for (const int64_t taps : window_.kernel()) depth = saturating_mul(depth, taps);
    KernelPlan plan{.flops = 2 * static_cast<double>(y.count()) * static_cast<double>(depth)};
    if (is_direct_) {
      launcher_.start_items(y.count());
    } else {
      const Tiling tiling(capabilities(), groups_, y.count() / y.dim(-1), outputs, depth);
      tiling.start(launcher_);
      has_parts_ = tiling.parts > 1;
      if (has_parts_) plan.scratch_bytes = result_.plan_finish(shapes, tiling.parts);
    }
    window_.add_to(launcher_, x, y, shapes.dims)
        .add({x.dim(-1), inputs, outputs, depth, is_plain_ ? outputs : shapes.inputs[1].stride(0)})
        .add(is_plain_ ? plain_strides(y.dim(-1), 1) : panel_strides(depth));
    result_.add_to(launcher_, shapes);
    return plan;
  }

  void run(const KernelArgs& args) override {
    result_.launch(launcher_, args, has_parts_);
    if (has_parts_) result_.finish(args);
  }

 private:
  static constexpr int64_t kFewOutputs = 4;  // For each group.

  Source source_for(const KernelRequest& request) const {
    Source source = is_direct_
                        ? Source{"scalar", "product", "window", "conv_direct"}
                        : Source{"scalar", "tiles", "product", "product_tiles", "window", "conv"};
    const std::string_view type = value_type(request.inputs[0]);
    return result_.complete(source.reads("x", type).reads("w", type));
  }

  Window window_;
  int64_t groups_;
  bool is_plain_;
  bool is_direct_;
  ProductResult result_;
  Launcher launcher_;
  bool has_parts_ = false;
};

Source sliding(Source source, const KernelRequest& request) {
  return source.computes_on(request.inputs[0]).reads("x", "T").writes("y", "T");
}

class PoolKernel final : public GpuKernel {
 public:
  PoolKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        window_(request.op),
        launcher_(builder, sliding({"lines", "window", "pool"}, request)),
        kind_(choice_of(request, "kind", {"max", "mean", "sum"})),
        count_padding_(request.op.attributes.flag("count_padding")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const Ints& kernel = window_.kernel();
    const int64_t rows = product(std::span(kernel).first(kernel.size() - 1));
    Lines(capabilities(), y.count(), rows, false).start(launcher_);
    window_.add_to(launcher_, shapes.inputs[0], y, shapes.dims)
        .add({y.dim(-1), kind_, count_padding_, bits_of(y.dtype, lowest_finite(y.dtype))});
    return {.flops =
                plan_for(y).flops * static_cast<double>(rows) * static_cast<double>(kernel.back())};
  }

  void run(const KernelArgs& args) override { launcher_.launch_on_operands(args); }

 private:
  Window window_;
  Launcher launcher_;
  int64_t kind_;
  bool count_padding_;
};

class OverlapAddKernel final : public GpuKernel {
 public:
  OverlapAddKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        window_(request.op),
        launcher_(builder, sliding({"window", "overlap_add"}, request)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const std::span<const int64_t> before = shapes.dims.first(window_.kernel().size());
    window_.add_to(launcher_.start_items(y.count()), y, shapes.inputs[0], before).add({y.dim(-1)});
    return plan_for(shapes.inputs[0]);
  }

  void run(const KernelArgs& args) override { launcher_.launch_on_operands(args); }

 private:
  Window window_;
  Launcher launcher_;
};

}  // namespace

std::unique_ptr<Kernel> create_conv(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ConvKernel>(request, builder);
}
std::unique_ptr<Kernel> create_pool(const KernelRequest& request, Builder& builder) {
  return std::make_unique<PoolKernel>(request, builder);
}
std::unique_ptr<Kernel> create_overlap_add(const KernelRequest& request, Builder& builder) {
  return std::make_unique<OverlapAddKernel>(request, builder);
}

}  // namespace oarlock::gpu
