#include <algorithm>

#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/product.h"
#include "base/math.h"

namespace oarlock::gpu {
namespace {

// With no more than this, a tile of queries would be nearly empty.
constexpr int64_t kFewQueries = 4;
constexpr std::string_view kOperands[] = {"q", "k", "v", "mask", "visible"};

Source reading_operands(Source source, DType dtype) {
  source.computes_on(dtype);
  for (const std::string_view name : kOperands) source.reads(name, "T");
  return source;
}

class AttentionKernel final : public GpuKernel {
 public:
  AttentionKernel(const KernelRequest& request, Builder& builder, DType dtype)
      : GpuKernel(request, builder),
        // Tiles of float64 must be smaller to fit the local memory.
        span_(dtype == DType::kFloat64 ? kSpan / 2 : kSpan),
        tiled_(builder, reading_operands({"tiles", "attention_rows", "attention"}, dtype)
                            .define("SPAN", span_)
                            .writes("y", "T")),
        decode_(builder, reading_operands({"lines", "attention_rows", "attention_decode"}, dtype)
                             .writes("partials", "T")
                             .writes("y", "T")),
        merge_(builder, Source{"attention_rows", "attention_merge"}
                            .computes_on(dtype)
                            .reads("partials", "T")
                            .writes("y", "T")),
        scale_(bits_of(dtype, request.op.attributes.number("scale"))),
        zero_nan_rows_(request.op.attributes.flag("zero_nan_rows")) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& q = shapes.inputs[0];
    const Layout& k = shapes.inputs[1];
    const Layout& y = shapes.outputs[0];
    if (k.dim(1) == 0) fail(ErrorKind::kInput, "attention needs at least one key head");
    const int64_t rows = y.count(0, 3);
    const int64_t width = y.dim(3);
    KernelPlan plan{.flops = 2 * static_cast<double>(rows) * static_cast<double>(k.dim(2)) *
                             static_cast<double>(q.dim(3) + width)};
    decodes_ = q.dim(2) <= kFewQueries;
    set_name(decodes_ ? "attention.decode" : "attention");
    if (!decodes_) {
      const int64_t tile = span_ * group_side(capabilities());
      const int64_t width_tiles = ceil_div(width, tile);
      const int64_t query_tiles = ceil_div(q.dim(2), tile);
      describe(tiled_.start(q.count(0, 2) * query_tiles * width_tiles), shapes)
          .add({width_tiles, query_tiles});
      return plan;
    }
    blocks_ = std::max<int64_t>(ceil_div(k.dim(2), group_threads(capabilities())), 1);
    // Keys that are a broadcast view can be far more than any memory holds.
    const int64_t records = saturating_mul(rows, blocks_);
    const int64_t record_bytes = (width + 2) * static_cast<int64_t>(size_of(y.dtype));
    describe(decode_.start(records), shapes).add({blocks_});
    describe(merge_.start_items(y.count()), shapes).add({blocks_});
    if (blocks_ > 1) plan.scratch_bytes = saturating_mul(records, record_bytes);
    return plan;
  }

  void run(const KernelArgs& args) override {
    Buffers buffers(args.inputs);
    buffers.resize(std::size(kOperands), kUnused);
    if (decodes_) buffers.push_back(blocks_ > 1 ? args.scratch : kUnused);
    buffers.push_back(args.outputs[0]);
    (decodes_ ? decode_ : tiled_).launch(args, buffers);
    if (decodes_ && blocks_ > 1) merge_.launch(args, {args.scratch, args.outputs[0]});
  }

 private:
  // Adds the argument `Attention`.
  Launcher& describe(Launcher& launcher, const KernelShapes& shapes) const {
    const std::span<const Layout> in = shapes.inputs;
    launcher
        .add({in[0].dim(1), in[0].dim(1) / in[1].dim(1), in[0].dim(2), in[1].dim(2), in[0].dim(3),
              in[2].dim(3)})
        .add({scale_, in.size() > 3, in.size() > 4, zero_nan_rows_});
    for (size_t i = 0; i < std::size(kOperands); ++i) {
      launcher.add({i < in.size() && in[i].rank() == 4 ? std::max<int64_t>(in[i].dim(0), 1) : 1});
      for (int axis = -4; axis < 0; ++axis) {
        launcher.add({i < in.size() ? broadcast_stride(in[i], axis) : 0});
      }
    }
    return launcher;
  }

  int64_t span_;
  Launcher tiled_;
  Launcher decode_;
  Launcher merge_;
  int64_t scale_;
  bool zero_nan_rows_;
  bool decodes_ = false;
  int64_t blocks_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> create_attention(const KernelRequest& request, Builder& builder) {
  return std::make_unique<AttentionKernel>(request, builder, request.inputs[0]);
}

}  // namespace oarlock::gpu
