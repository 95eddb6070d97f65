#include "backends/gpu/kernels/kernels.h"

#include <algorithm>

#include "backends/gpu/kernels/families.h"
#include "backends/gpu/kernels/scalar_printer.h"
#include "program/primitives/indexing.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/ordering.h"
#include "program/primitives/quantized.h"
#include "program/primitives/sampling.h"
#include "program/primitives/window.h"

namespace oarlock::gpu {
namespace {

// So that the arguments fit the 1,024 bytes that every OpenCL device takes. Fusion stops at 8.
constexpr size_t kMostMapInputs = 11;
constexpr size_t kMostProductInputs = 8;

bool always(const KernelRequest&) { return true; }

bool is_native(const KernelRequest& request) {
  return std::ranges::all_of(request.inputs,
                             [](DType dtype) { return compute_type(dtype) == dtype; });
}

bool covers_map(const KernelRequest& request) {
  return request.inputs.size() <= kMostMapInputs &&
         can_print(request.op.attributes.program("program"));
}

bool covers_epilogue(const KernelRequest& request) {
  const Attributes& attributes = request.op.attributes;
  return request.inputs.size() <= kMostProductInputs &&
         (!attributes.has("epilogue") || can_print(attributes.program("epilogue")));
}

bool covers_product(const KernelRequest& request) {
  return is_native(request) && request.outputs[0] != DType::kBool && covers_epilogue(request);
}

bool covers_window(const KernelRequest& request) {
  return is_native(request) && request.op.attributes.ints("kernel").size() <= kMostSpatialAxes;
}

bool covers_conv(const KernelRequest& request) {
  return covers_window(request) && covers_product(request) &&
         request.op.attributes.text("weights") != "winograd";
}

bool covers_scatter(const KernelRequest& request) {
  return request.op.attributes.text("reduction") != "mean";
}

enum Work : uint8_t { kMoves, kComputes };

struct Row {
  const Primitive* primitive;
  Factory* create;
  Work work;
  bool (*covers)(const KernelRequest&) = always;
};

constexpr Row kRows[] = {
    {&prim::kMap, create_map, kComputes, covers_map},
    {&prim::kCopy, create_copy, kMoves},
    {&prim::kConcat, create_concat, kMoves},
    {&prim::kPad, create_pad, kMoves},
    {&prim::kIota, create_iota, kMoves},
    {&prim::kFromDims, create_from_dims, kMoves},
    {&prim::kGather, create_gather, kMoves},
    {&prim::kGatherElements, create_gather_elements, kMoves},
    {&prim::kScatterElements, create_scatter_elements, kComputes, covers_scatter},
    {&prim::kFlatIndex, create_flat_index, kComputes},
    {&prim::kCheckRange, create_check_range, kComputes},
    {&prim::kResample, create_resample, kComputes, is_native},
    {&prim::kTopK, create_top_k, kComputes, is_native},
    {&prim::kReduce, create_reduce, kComputes, is_native},
    {&prim::kArgReduce, create_arg_reduce, kComputes, is_native},
    {&prim::kSoftmax, create_softmax, kComputes, is_native},
    {&prim::kNorm, create_norm, kComputes, is_native},
    {&prim::kCumulative, create_cumulative, kComputes, is_native},
    {&prim::kMatMul, create_matmul, kComputes, covers_product},
    {&prim::kNarrowMatMul, create_narrow_matmul, kComputes, covers_epilogue},
    {&prim::kByteMatMul, create_matmul, kComputes},
    {&prim::kAttention, create_attention, kComputes, is_native},
    {&prim::kConv, create_conv, kComputes, covers_conv},
    {&prim::kPool, create_pool, kComputes, covers_window},
    {&prim::kOverlapAdd, create_overlap_add, kComputes, covers_window},
};

bool has_operand(const KernelRequest& request, DType dtype) {
  return std::ranges::count(request.inputs, dtype) + std::ranges::count(request.outputs, dtype) > 0;
}

const Row* row_for(const KernelRequest& request) {
  const Row* row = std::ranges::find(kRows, request.op.primitive, &Row::primitive);
  const bool is_covered =
      row != std::end(kRows) && !has_operand(request, DType::kString) && row->covers(request);
  return is_covered ? row : nullptr;
}

bool uses_float64(const KernelRequest& request) {
  if (has_operand(request, DType::kFloat64)) return true;
  if (!request.op.is(prim::kMap) && !request.op.attributes.has("epilogue")) return false;
  const ScalarProgram& program =
      request.op.attributes.program(request.op.is(prim::kMap) ? "program" : "epilogue");
  return std::ranges::count(program.code, DType::kFloat64, &ScalarInstruction::dtype) > 0;
}

}  // namespace

bool opencl_supports(const Operation& op, std::span<const DType> inputs,
                     std::span<const DType> outputs) {
  const KernelRequest request{op, inputs, outputs};
  const Row* row = row_for(request);
  return row && (row->work == kMoves || !uses_float64(request));
}

bool cuda_supports(const Operation& op, std::span<const DType> inputs,
                   std::span<const DType> outputs) {
  return row_for({op, inputs, outputs}) != nullptr;
}

std::unique_ptr<Kernel> create_kernel(const KernelRequest& request, Builder& builder) {
  const Row* row = row_for(request);
  return row ? row->create(request, builder) : nullptr;
}

}  // namespace oarlock::gpu
