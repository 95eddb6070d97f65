// Kernels that read, write or check at positions which a tensor holds.
#include <algorithm>
#include <mutex>
#include <set>

#include "backends/gpu/kernels/copier.h"
#include "backends/gpu/kernels/families.h"
#include "base/math.h"

namespace oarlock::gpu {
namespace {

constexpr const char* kBadIndex = "index {} is out of range for an axis of size {}";

// One launch, with a thread for each element of the output.
class ElementKernel final : public GpuKernel {
 public:
  // Adds the arguments that follow the count.
  using Plan = void (*)(Launcher& launcher, const KernelShapes& shapes, int axis);

  ElementKernel(const KernelRequest& request, Builder& builder, const Source& source,
                const char* fault_message, Plan plan)
      : GpuKernel(request, builder),
        launcher_(builder, source),
        axis_(request.op.attributes.has("axis") ? axis_of(request) : 0),
        fault_message_(fault_message),
        plan_(plan) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    // Only a gather runs with an empty output: it then checks each index.
    const int64_t count = shapes.outputs[0].count();
    plan_(launcher_.start_items(count > 0 ? count : shapes.inputs[1].count()), shapes, axis_);
    // A gather reads no more of its table than it writes.
    return {.bytes = 2 * static_cast<double>(shapes.outputs[0].bytes())};
  }

  void run(const KernelArgs& args) override {
    if (args.shapes.outputs[0].count() > 0)
      return launcher_.launch_on_operands(args, fault_message_);
    const BufferSlice& indices = args.inputs[1];  // The others may have no buffer.
    launcher_.launch(args, {indices, indices, indices}, fault_message_);
  }

 private:
  Launcher launcher_;
  int axis_;
  const char* fault_message_;
  Plan plan_;
};

Source gathering(std::string_view file, const KernelRequest& request) {
  return Source{file}
      .define("T", bits_type(request.inputs[0]))
      .reads("x", "T")
      .reads("indices", value_type(request.inputs[1]))
      .writes("y", "T");
}

void plan_gather(Launcher& launcher, const KernelShapes& shapes, int axis) {
  const AroundAxis x(shapes.inputs[0], axis);
  launcher.add({x.length, shapes.inputs[1].count(), x.outer > 0 ? x.inner : 0});
}

void plan_gather_elements(Launcher& launcher, const KernelShapes& shapes, int axis) {
  const Layout& x = shapes.inputs[0];
  const Layout& indices = shapes.inputs[1];
  Nest nest(2);
  for (int i = x.rank(); i-- > 0;) {
    nest.add(indices.dim(i), {indices.stride(i), i == axis ? 0 : x.stride(i)});
  }
  launcher.reserve_axes(nest.rank());
  launcher.add({x.dim(axis), x.stride(axis)}).add(nest);
}

void plan_flat_index(Launcher& launcher, const KernelShapes& shapes, int /*axis*/) {
  const auto rank = static_cast<int>(shapes.dims.size());
  launcher.reserve_axes(rank);
  launcher.add({rank}).add(shapes.dims);
  for (int unused = rank; unused < launcher.axes(); ++unused) launcher.add({1});
}

void plan_check_range(Launcher& launcher, const KernelShapes& shapes, int /*axis*/) {
  launcher.add(shapes.dims);
}

void plan_resample(Launcher& launcher, const KernelShapes& shapes, int axis) {
  const AroundAxis x(shapes.inputs[0], axis);
  launcher.add({x.length, shapes.outputs[0].dim(axis), x.inner, shapes.inputs[2].dim(0)});
}

// A fault may be read after its kernel has gone, so the message is kept for good.
const char* range_message(std::string_view what) {
  static std::mutex mutex;
  static auto& messages = *new std::set<std::string>;
  std::string message;
  for (const char letter : what) message.append(letter == '{' || letter == '}' ? 2 : 1, letter);
  const std::scoped_lock lock(mutex);
  return messages.insert(message + " is {}, but must be from {} to {}").first->c_str();
}

class ScatterKernel final : public GpuKernel {
 public:
  ScatterKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        axis_(axis_of(request)),
        reduction_(choice_of(request, "reduction", {"none", "add", "mul", "min", "max"})),
        copier_(builder, request.inputs[0]),
        launcher_(builder, source_for(request)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const Layout& indices = shapes.inputs[1];
    const int64_t per_line = indices.dim(axis_);
    launcher_.reserve_axes(most_nest_axes(indices));
    copier_.plan(shapes.inputs[0], y.strides);
    uses_claims_ =
        reduction_ == 0 && per_line >= kLongLine && per_line <= INT32_MAX &&
        indices.count() / per_line < groups_to_fill(capabilities()) * group_threads(capabilities());
    set_name(uses_claims_ ? "scatter_elements.claims" : "scatter_elements");
    KernelPlan plan = plan_for(indices);
    if (uses_claims_) plan.scratch_bytes = y.count() * sizeof(int32_t);
    return plan;
  }

  void run(const KernelArgs& args) override {
    copier_.launch(args, args.inputs[0], args.outputs[0]);
    if (args.shapes.inputs[1].count() == 0) return;
    if (!uses_claims_) return launch(args, kWholeLines);
    for (const Stage stage : {kClearClaims, kClaim, kApplyClaims}) launch(args, stage);
  }

 private:
  enum Stage : uint8_t { kWholeLines, kClearClaims, kClaim, kApplyClaims };
  static constexpr int64_t kLongLine = 8;

  Source source_for(const KernelRequest& request) const {
    Source source{"scatter_elements"};
    if (reduction_ == 0) {
      source.define("T", bits_type(request.inputs[0]));
    } else {
      source.computes_on(request.inputs[0]);
    }
    return source.reads("indices", value_type(request.inputs[1]))
        .reads("updates", "T")
        .writes("claims", "i32")
        .writes("y", "T");
  }

  void launch(const KernelArgs& args, Stage stage) {
    const Layout& y = args.shapes.outputs[0];
    const Layout& indices = args.shapes.inputs[1];
    const Layout& updates = args.shapes.inputs[2];
    Nest lines(3);
    for (int i = y.rank(); i-- > 0;) {
      if (i != axis_)
        lines.add(indices.dim(i), {indices.stride(i), updates.stride(i), y.stride(i)});
    }
    launcher_.start_items(stage == kWholeLines ? lines.count() : indices.count())
        .add({stage, reduction_, y.dim(axis_), lines.count(), indices.dim(axis_)})
        .add({indices.stride(axis_), updates.stride(axis_), y.stride(axis_)})
        .add(lines)
        .launch(args,
                {args.inputs[1], args.inputs[2], uses_claims_ ? args.scratch : kUnused,
                 args.outputs[0]},
                kBadIndex);
  }

  int axis_;
  int64_t reduction_;
  Copier copier_;
  Launcher launcher_;
  bool uses_claims_ = false;
};

}  // namespace

std::unique_ptr<Kernel> create_gather(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ElementKernel>(request, builder, gathering("gather", request), kBadIndex,
                                         plan_gather);
}

std::unique_ptr<Kernel> create_gather_elements(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ElementKernel>(request, builder, gathering("gather_elements", request),
                                         kBadIndex, plan_gather_elements);
}

std::unique_ptr<Kernel> create_flat_index(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ElementKernel>(
      request, builder,
      Source{"flat_index"}.reads("x", value_type(request.inputs[0])).writes("y", "i64"), kBadIndex,
      plan_flat_index);
}

std::unique_ptr<Kernel> create_check_range(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ElementKernel>(
      request, builder,
      Source{"check_range"}.computes_on(request.inputs[0]).reads("x", "T").writes("y", "T"),
      range_message(request.op.attributes.text("what")), plan_check_range);
}

std::unique_ptr<Kernel> create_resample(const KernelRequest& request, Builder& builder) {
  Source source{"resample"};
  source.computes_on(request.inputs[0]).reads("x", "T").reads("first", "i32").reads("weights", "T");
  return std::make_unique<ElementKernel>(request, builder, source.writes("y", "T"), nullptr,
                                         plan_resample);
}

std::unique_ptr<Kernel> create_scatter_elements(const KernelRequest& request, Builder& builder) {
  return std::make_unique<ScatterKernel>(request, builder);
}

}  // namespace oarlock::gpu
