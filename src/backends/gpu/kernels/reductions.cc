// Reduce, ArgReduce, Softmax, Norm and Cumulative.
#include <algorithm>
#include <cmath>

#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/lines.h"
#include "base/element.h"
#include "base/math.h"

namespace oarlock::gpu {
namespace {

// Integers add up in 64 bits, so that a mean is right where its sum would not fit the type.
DType accumulator_for(DType dtype) {
  return is_float(dtype) || dtype == DType::kUInt64 ? dtype : DType::kInt64;
}

Source reducing(DType input, DType output) {
  return Source{"lines", "reduce"}
      .computes_on(accumulator_for(output))
      .define("OUTPUT", value_type(output))
      .reads("x", value_type(input))
      .writes("partials", "T")
      .writes("y", "OUTPUT");
}

int64_t identity_of(std::string_view kind, DType dtype) {
  double identity = kind == "prod" ? 1 : 0;
  if (kind == "min") identity = is_float(dtype) ? INFINITY : max_finite(dtype);
  if (kind == "max") identity = is_float(dtype) ? -INFINITY : lowest_finite(dtype);
  return bits_of(accumulator_for(dtype), identity);
}

class ReduceKernel final : public GpuKernel {
 public:
  ReduceKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        first_(builder, reducing(request.inputs[0], request.inputs[0])),
        second_(builder, reducing(accumulator_for(request.inputs[0]), request.inputs[0])),
        kind_(choice_of(request, "kind", {"sum", "mean", "prod", "min", "max"})),
        identity_(identity_of(request.op.attributes.text("kind"), request.inputs[0])) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    const Layout& y = shapes.outputs[0];
    Nest kept(1);
    Nest reduced(1);
    for (int axis = x.rank(); axis-- > 0;) {
      (y.dim(axis) == 1 ? reduced : kept).add(x.dim(axis), {x.stride(axis)});
    }
    first_.reserve_axes(std::max(kept.rank(), reduced.rank()));
    terms_ = reduced.count();
    const Lines lines(capabilities(), y.count(), terms_, reduced.stride(0, 0) == 1);
    parts_ = std::max<int64_t>(1, std::min(groups_to_fill(capabilities()) / lines.groups,
                                           terms_ / (lines.lanes * kLeastPerLaneOfPart)));
    plan_stage(first_, lines, parts_, kept, reduced);
    KernelPlan plan = plan_for(x);
    set_name(parts_ > 1 ? "reduce.two_stages" : "reduce");
    if (parts_ == 1) return plan;

    Nest results(1);
    Nest partials(1);
    results.add(y.count(), {1});
    partials.add(parts_, {y.count()});
    plan_stage(second_, Lines(capabilities(), y.count(), parts_, y.count() == 1), 1, results,
               partials);
    plan.scratch_bytes = parts_ * y.count() * size_of(accumulator_for(x.dtype));
    return plan;
  }

  void run(const KernelArgs& args) override {
    first_.launch(args, {args.inputs[0], parts_ > 1 ? args.scratch : kUnused, args.outputs[0]});
    if (parts_ > 1) second_.launch(args, {args.scratch, kUnused, args.outputs[0]});
  }

 private:
  // Less does not repay a second launch.
  static constexpr int64_t kLeastPerLaneOfPart = 16;

  void plan_stage(Launcher& launcher, const Lines& lines, int64_t parts, const Nest& kept,
                  const Nest& reduced) const {
    lines.start(launcher, parts)
        .add({lines.groups, parts, ceil_div(reduced.count(), parts), reduced.count()})
        .add({kind_, identity_, terms_})
        .add(kept)
        .add(reduced);
  }

  Launcher first_;
  Launcher second_;
  int64_t kind_;
  int64_t identity_;
  int64_t terms_ = 0;
  int64_t parts_ = 1;
};

// One launch over the lines along an axis. Its arguments are the lines, their size, `inner`, and
// then the settings.
class AlongAxisKernel final : public GpuKernel {
 public:
  AlongAxisKernel(const KernelRequest& request, Builder& builder, const Source& source,
                  size_t inputs, std::initializer_list<int64_t> settings)
      : GpuKernel(request, builder),
        launcher_(builder, source),
        axis_(axis_of(request)),
        inputs_(inputs),
        settings_(settings) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const AroundAxis x(shapes.inputs[0], axis_);
    Lines(capabilities(), x.lines(), x.length, x.inner == 1)
        .start(launcher_)
        .add({x.length, x.inner})
        .add(settings_);
    return plan_for(shapes.inputs[0]);
  }

  void run(const KernelArgs& args) override {
    Buffers buffers(args.inputs);
    buffers.resize(inputs_, kUnused);
    buffers.push_back(args.outputs[0]);
    launcher_.launch(args, buffers);
  }

 private:
  Launcher launcher_;
  int axis_;
  size_t inputs_;  // That the source takes, optional ones included.
  std::vector<int64_t> settings_;
};

Source on_lines(std::string_view file, const KernelRequest& request) {
  return Source{"lines", file}.computes_on(request.inputs[0]).reads("x", "T");
}

std::unique_ptr<Kernel> along_axis(const KernelRequest& request, Builder& builder,
                                   const Source& source, size_t inputs,
                                   std::initializer_list<int64_t> settings) {
  return std::make_unique<AlongAxisKernel>(request, builder, source, inputs, settings);
}

}  // namespace

std::unique_ptr<Kernel> create_reduce(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ReduceKernel>(request, builder);
}

std::unique_ptr<Kernel> create_arg_reduce(const KernelRequest& request, Builder& builder) {
  const Attributes& attributes = request.op.attributes;
  return along_axis(request, builder, on_lines("arg_reduce", request).writes("y", "i64"), 1,
                    {attributes.flag("largest"), attributes.flag("last")});
}

std::unique_ptr<Kernel> create_softmax(const KernelRequest& request, Builder& builder) {
  return along_axis(request, builder, on_lines("softmax", request).writes("y", "T"), 1,
                    {request.op.attributes.flag("log")});
}

std::unique_ptr<Kernel> create_norm(const KernelRequest& request, Builder& builder) {
  const Attributes& attributes = request.op.attributes;
  return along_axis(
      request, builder,
      on_lines("norm", request).reads("scale", "T").reads("bias", "T").writes("y", "T"), 3,
      {bits_of(request.inputs[0], attributes.number("epsilon")), attributes.flag("center"),
       request.inputs.size() > 1, request.inputs.size() > 2});
}

std::unique_ptr<Kernel> create_cumulative(const KernelRequest& request, Builder& builder) {
  const Attributes& attributes = request.op.attributes;
  constexpr double kIdentities[] = {0, 1, -INFINITY};
  const int64_t kind = choice_of(request, "kind", {"sum", "prod", "logsumexp"});
  return along_axis(request, builder, on_lines("cumulative", request).writes("y", "T"), 1,
                    {kind, bits_of(request.inputs[0], kIdentities[kind]),
                     attributes.flag("exclusive"), attributes.flag("reverse")});
}

}  // namespace oarlock::gpu
