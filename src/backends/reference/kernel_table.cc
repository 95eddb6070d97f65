// The table of reference kernels, and the wrapper that makes each of them a Kernel.
#include <algorithm>

#include "backends/reference/image.h"
#include "backends/reference/integer.h"
#include "backends/reference/kernels.h"
#include "backends/reference/narrow_rows.h"
#include "backends/reference/random_kernel.h"
#include "backends/reference/reference.h"
#include "base/math.h"
#include "program/primitives/image.h"
#include "program/primitives/indexing.h"
#include "program/primitives/integer.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/narrow_rows.h"
#include "program/primitives/ordering.h"
#include "program/primitives/quantized.h"
#include "program/primitives/random.h"
#include "program/primitives/sampling.h"
#include "program/primitives/signal.h"
#include "program/primitives/strings.h"
#include "program/primitives/window.h"

namespace oarlock::reference {
namespace {

struct Entry {
  const Primitive* primitive;
  KernelFunction* function;
};

// clang-format off
constexpr Entry kKernels[] = {
    {&prim::kMap, run_map},
    {&prim::kMatMul, run_matmul},
    {&prim::kNarrowMatMul, run_narrow_matmul},
    {&prim::kNarrowRows, run_narrow_rows},
    {&prim::kReduce, run_reduce},
    {&prim::kSoftmax, run_softmax},
    {&prim::kNorm, run_norm},
    {&prim::kAttention, run_attention},

    {&prim::kCopy, run_copy},
    {&prim::kConcat, run_concat},
    {&prim::kPad, run_pad},
    {&prim::kGather, run_gather},
    {&prim::kIota, run_iota},
    {&prim::kFromDims, run_from_dims},

    {&prim::kGatherElements, run_gather_elements},
    {&prim::kScatterElements, run_scatter_elements},
    {&prim::kFlatIndex, run_flat_index},
    {&prim::kCheckRange, run_check_range},
    {&prim::kCountTrue, run_count_true},
    {&prim::kFindTrue, run_find_true},

    {&prim::kArgReduce, run_arg_reduce},
    {&prim::kTopK, run_top_k},
    {&prim::kCumulative, run_cumulative},
    {&prim::kUnique, run_unique},
    {&prim::kLookup, run_lookup},
    {&prim::kSuppressBoxes, run_suppress_boxes},
    {&prim::kDeterminant, run_determinant},

    {&prim::kFormatNumber, run_format_number},
    {&prim::kParseNumber, run_parse_number},
    {&prim::kJoinStrings, run_join_strings},
    {&prim::kChangeCase, run_change_case},
    {&prim::kSplitStrings, run_split_strings},
    {&prim::kMatchRegex, run_match_regex},

    {&prim::kByteMatMul, run_byte_matmul},
    {&prim::kIntegerMatMul, run_integer_matmul},
    {&prim::kDynamicQuantize, run_dynamic_quantize},
    {&prim::kIntegerConv, run_integer_conv},
    {&prim::kByteLookup, run_byte_lookup},
    {&prim::kPackDigits, run_pack_digits},
    {&prim::kUnpackDigits, run_unpack_digits},
    {&prim::kDecodeBlocks, run_decode_blocks},

    {&prim::kConv, run_conv},
    {&prim::kSeparableConv, run_separable_conv},
    {&prim::kAssembledConv, run_assembled_conv},
    {&prim::kGroupMoments, run_group_moments},
    {&prim::kPool, run_pool},
    {&prim::kOverlapAdd, run_overlap_add},

    {&prim::kResample, run_resample},
    {&prim::kSample, run_sample},
    {&prim::kBoxPool, run_box_pool},
    {&prim::kRecurrent, run_recurrent},
    {&prim::kLinearAttention, run_linear_attention},
    {&prim::kFourier, run_fourier},
};
// clang-format on

size_t scratch_for(const Layout& input) {
  return input.is_dense() ? 0 : round_up(static_cast<int64_t>(input.bytes()), kBufferAlignment);
}

// Makes strided inputs dense in scratch memory, and then calls the function.
class ReferenceKernel final : public Kernel {
 public:
  ReferenceKernel(const Operation& op, KernelFunction* function) : op_(op), function_(function) {}

  std::string_view backend() const override { return "reference"; }
  std::string_view name() const override { return op_.primitive->name; }

  KernelPlan prepare(const KernelShapes& shapes) override {
    KernelPlan plan;
    layouts_.assign(shapes.inputs.begin(), shapes.inputs.end());
    for (Layout& layout : layouts_) {
      plan.scratch_bytes += scratch_for(layout);
      layout.make_dense();
    }
    for (const Layout& output : shapes.outputs) plan.flops += static_cast<double>(output.count());
    return plan;
  }

  void run(const KernelArgs& args) override {
    inputs_.assign(args.inputs.begin(), args.inputs.end());
    BufferSlice unused = args.scratch;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Layout& layout = args.shapes.inputs[i];
      if (layout.is_dense()) continue;
      copy_to_dense(layout, args.in(i), unused.host());
      inputs_[i] = unused;
      unused.offset += scratch_for(layout);
    }
    const KernelShapes shapes{layouts_, args.shapes.outputs, args.shapes.dims};
    function_(op_, {shapes, inputs_, args.outputs, {}, args.parallel, args.strings});
  }

 private:
  const Operation& op_;
  KernelFunction* function_;
  std::vector<Layout> layouts_;
  std::vector<BufferSlice> inputs_;
};

}  // namespace

std::unique_ptr<Kernel> create_kernel(const KernelRequest& request) {
  if (request.op.is(prim::kRandom)) return create_random_kernel(request.op, "reference");
  const Entry* entry = std::ranges::find(kKernels, request.op.primitive, &Entry::primitive);
  if (entry == std::end(kKernels)) return nullptr;
  return std::make_unique<ReferenceKernel>(request.op, entry->function);
}

}  // namespace oarlock::reference
