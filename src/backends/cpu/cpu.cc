#include "backends/cpu/cpu.h"

#include <cstdlib>
#include <string>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/integer/byte_matmul.h"
#include "backends/cpu/integer/conv/integer_conv.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/layers/layers.h"
#include "backends/cpu/narrow/narrow_matmul.h"
#include "backends/cpu/selection/selection.h"
#include "backends/reference/random_kernel.h"
#include "program/primitives/image.h"
#include "program/primitives/indexing.h"
#include "program/primitives/integer.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/narrow.h"
#include "program/primitives/ordering.h"
#include "program/primitives/quantized.h"
#include "program/primitives/random.h"
#include "program/primitives/sampling.h"
#include "program/primitives/signal.h"
#include "program/primitives/window.h"

namespace oarlock::cpu {
namespace {

std::unique_ptr<Kernel> create_random(const KernelRequest& request, Isa) {
  return reference::create_random_kernel(request.op, "cpu");
}

struct KernelRow {
  const Primitive* primitive;
  std::unique_ptr<Kernel> (*create)(const KernelRequest&, Isa);
};

constexpr KernelRow kKernels[] = {
    {&prim::kMap, create_map},
    {&prim::kCopy, create_copy},
    {&prim::kConcat, create_concat},
    {&prim::kPad, create_pad},
    {&prim::kGather, create_gather},
    {&prim::kIota, create_iota},
    {&prim::kFromDims, create_from_dims},
    {&prim::kReduce, create_reduce},
    {&prim::kSoftmax, create_softmax},
    {&prim::kNorm, create_norm},
    {&prim::kPool, create_pool},
    {&prim::kOverlapAdd, create_overlap_add},
    {&prim::kResample, create_resample},
    {&prim::kSample, create_sample},
    {&prim::kBoxPool, create_box_pool},
    {&prim::kRecurrent, create_recurrent},
    {&prim::kLinearAttention, create_linear_attention},
    {&prim::kFourier, create_fourier},
    {&prim::kMatMul, create_matmul},
    {&prim::kNarrowMatMul, create_narrow_matmul},
    {&prim::kConv, create_conv},
    {&prim::kSeparableConv, create_plane_conv},
    {&prim::kAssembledConv, create_assembled_conv},
    {&prim::kGroupMoments, create_group_moments},
    {&prim::kAttention, create_attention},
    {&prim::kByteMatMul, create_byte_matmul},
    {&prim::kIntegerMatMul, create_integer_matmul},
    {&prim::kDynamicQuantize, create_dynamic_quantize},
    {&prim::kIntegerConv, create_integer_conv},
    {&prim::kByteLookup, create_byte_lookup},
    {&prim::kGatherElements, create_gather_elements},
    {&prim::kScatterElements, create_scatter_elements},
    {&prim::kFlatIndex, create_flat_index},
    {&prim::kCountTrue, create_count_true},
    {&prim::kFindTrue, create_find_true},
    {&prim::kArgReduce, create_arg_reduce},
    {&prim::kTopK, create_top_k},
    {&prim::kCumulative, create_cumulative},
    {&prim::kRandom, create_random},
};

std::vector<Isa> detect_isas() {
  std::vector<Isa> isas;
#if defined(__x86_64__)
  // These also ask whether the operating system saves the registers. Every processor with AVX2
  // has F16C, which older compilers cannot ask about.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      isas.push_back(Isa::kAvx512);
    }
    isas.push_back(Isa::kAvx2);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::kNeon);
#endif
  isas.push_back(Isa::kBaseline);
  return isas;
}

}  // namespace

std::string_view name_of(Isa isa) {
  constexpr std::string_view kNames[] = {"baseline", "neon", "avx2", "avx512"};
  return kNames[static_cast<size_t>(isa)];
}

const std::vector<Isa>& available_isas() {
  static const std::vector<Isa> isas = detect_isas();
  return isas;
}

Isa default_isa() {
  const char* const wanted = std::getenv("OARLOCK_CPU_ISA");
  if (!wanted || !*wanted) return available_isas().front();
  std::string names;
  for (const Isa isa : available_isas()) {
    if (name_of(isa) == wanted) return isa;
    names.append(names.empty() ? "" : ", ").append(name_of(isa));
  }
  fail(ErrorKind::kDevice,
       "OARLOCK_CPU_ISA is '{}', but this machine runs only {}: name one of them, or unset it",
       wanted, names);
}

std::unique_ptr<Kernel> create_kernel(const KernelRequest& request, Isa isa) {
  for (const KernelRow& row : kKernels) {
    if (request.op.is(*row.primitive)) return row.create(request, isa);
  }
  return nullptr;
}

}  // namespace oarlock::cpu
