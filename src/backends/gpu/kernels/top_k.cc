#include <utility>

#include "backends/gpu/kernels/families.h"

namespace oarlock::gpu {
namespace {

class TopKKernel final : public GpuKernel {
 public:
  TopKKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        launcher_(builder, Source{"top_k"}
                               .computes_on(request.inputs[0])
                               .reads("x", "T")
                               .reads("sorted", "i64")
                               .writes("merged", "i64")
                               .writes("values", "T")
                               .writes("positions", "i64")),
        axis_(axis_of(request)),
        largest_(request.op.attributes.flag("largest")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& x = shapes.inputs[0];
    KernelPlan plan = plan_for(x);
    if (x.dim(axis_) > kFirstSpan) plan.scratch_bytes = 2 * x.count() * sizeof(int64_t);
    return plan;
  }

  void run(const KernelArgs& args) override {
    const int64_t count = args.shapes.inputs[0].count();
    const AroundAxis x(args.shapes.inputs[0], axis_);
    BufferSlice sorted = args.scratch;
    BufferSlice merged{sorted.buffer, sorted.offset + count * sizeof(int64_t)};
    for (int64_t span = kFirstSpan;; span *= 2, std::swap(sorted, merged)) {
      launcher_.start_items(count)
          .add({x.length, x.inner, args.shapes.dims[0], largest_, span, span == kFirstSpan})
          .launch(args, {args.inputs[0], span == kFirstSpan ? kUnused : sorted,
                         span < x.length ? merged : kUnused, args.outputs[0], args.outputs[1]});
      if (span >= x.length) return;
    }
  }

 private:
  static constexpr int64_t kFirstSpan = 64;

  Launcher launcher_;
  int axis_;
  bool largest_;
};

}  // namespace

std::unique_ptr<Kernel> create_top_k(const KernelRequest& request, Builder& builder) {
  return std::make_unique<TopKKernel>(request, builder);
}

}  // namespace oarlock::gpu
