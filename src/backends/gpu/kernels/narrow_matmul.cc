// Few rows meet the weights as those are widened in registers. For more, the matrix is widened into
// scratch memory and multiplied as any other, by the vendor's library if there is one. The left
// side is never rounded.
#include <vector>

#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/lines.h"
#include "backends/gpu/kernels/product.h"
#include "base/math.h"
#include "program/primitives/narrow.h"

namespace oarlock::gpu {
namespace {

using prim::NarrowFormat;

constexpr int64_t kRowsAbreast = 4;
constexpr int64_t kMostFewRows = 32;
// As the vendors' libraries like their operands.
constexpr int64_t kScratchAlignment = 256;

Source reading(const NarrowFormat& format, Source source) {
  source.define("BITS", format.bits());
  if (!format.is_quantized()) {
    return source.define("FROM_HALF", fmt::format("from_{}", name_of(format.element)))
        .reads("b", "u16");
  }
  constexpr int64_t kWord = NarrowFormat::kWordBytes;
  return source.define("BLOCK", format.block)
      .define("SCALE_BYTES", static_cast<int64_t>(size_of(format.scale)))
      .define("ZERO_BYTES", static_cast<int64_t>(size_of(format.zero_point)))
      .define("ZEROS_AT", format.zero_points_offset() / kWord)
      .define("CODES_AT", format.codes_offset() / kWord)
      .define("RECORD_WORDS", format.record_bytes() / kWord)
      .reads("b", "u8");
}

Operation plain_product(const Attributes& attributes) {
  if (!attributes.has("epilogue")) return {&prim::kMatMul};
  return {&prim::kMatMul, {{"epilogue", attributes.program("epilogue")}}};
}

class NarrowMatMulKernel final : public GpuKernel {
 public:
  NarrowMatMulKernel(const KernelRequest& request, Builder& builder)
      : GpuKernel(request, builder),
        format_(NarrowFormat::of(request.op.attributes)),
        result_(request, builder),
        few_rows_(builder, result_.complete(reading(format_, Source{"scalar", "lines", "product",
                                                                    "narrow", "narrow_rows"}
                                                                 .define("ROWS", kRowsAbreast)
                                                                 .reads("a", "f32")))),
        widen_(builder,
               reading(format_, Source{"scalar", "narrow", "narrow_widen"}).writes("y", "f32")),
        plain_op_(plain_product(request.op.attributes)),
        plain_(create_matmul(
            {plain_op_, std::vector(request.inputs.size(), DType::kFloat32), request.outputs},
            builder)) {}

  KernelPlan prepare(const KernelShapes& shapes) override {
    const Layout& y = shapes.outputs[0];
    const int64_t depth = shapes.inputs[0].dim(-1);
    const int64_t blocks = shapes.inputs[1].dim(1);
    const int64_t columns = y.dim(-1);
    const int64_t rows = y.count() / columns;
    const int64_t groups = format_.is_quantized() ? ceil_div(depth, 32 / format_.bits()) : depth;
    has_few_rows_ = rows <= kMostFewRows;
    set_name(has_few_rows_ ? "narrow_matmul.few_rows" : "narrow_matmul.widened");
    if (has_few_rows_) {
      few_rows_.reserve_axes(most_nest_axes(y));
      Lines(capabilities(), ceil_div(rows, kRowsAbreast) * columns, groups, false).start(few_rows_);
      result_.add_to(few_rows_.add({depth, blocks}), shapes);
      return {.flops = 2 * static_cast<double>(y.count()) * static_cast<double>(depth)};
    }
    widen_.start_items(groups * columns).add({depth, blocks, columns});
    layouts_.assign(shapes.inputs.begin(), shapes.inputs.end());
    layouts_[1] = Layout::dense(DType::kFloat32, {depth, columns});
    KernelPlan plan = plain_->prepare({layouts_, shapes.outputs});
    widened_offset_ = round_up(static_cast<int64_t>(plan.scratch_bytes), kScratchAlignment);
    plan.scratch_bytes = widened_offset_ + layouts_[1].bytes();
    return plan;
  }

  void run(const KernelArgs& args) override {
    if (has_few_rows_) return result_.launch(few_rows_, args);
    Buffers inputs(args.inputs);
    inputs[1] = {args.scratch.buffer, args.scratch.offset + widened_offset_};
    widen_.launch(args, {args.inputs[1], inputs[1]});
    const KernelShapes shapes{layouts_, args.shapes.outputs};
    plain_->run(
        {shapes, inputs, args.outputs, args.scratch, args.parallel, args.strings, args.queue});
  }

 private:
  const NarrowFormat format_;
  ProductResult result_;
  Launcher few_rows_;
  Launcher widen_;
  const Operation plain_op_;
  const std::unique_ptr<Kernel> plain_;
  bool has_few_rows_ = false;
  std::vector<Layout> layouts_;  // Of the plain product's inputs.
  size_t widened_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> create_narrow_matmul(const KernelRequest& request, Builder& builder) {
  return std::make_unique<NarrowMatMulKernel>(request, builder);
}

}  // namespace oarlock::gpu
