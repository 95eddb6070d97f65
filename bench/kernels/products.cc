// MatMul, Conv and Attention on one core, at the sizes of common models. OARLOCK_CPU_ISA chooses
// the instruction set. Weights come from memory, as they do in a model: each run reads another
// copy.
#include <benchmark/benchmark.h>

#include <chrono>

#include "backends/cpu/cpu.h"
#include "base/math.h"
#include "core/strings.h"
#include "core/tensor.h"
#include "program/primitives/math.h"
#include "program/primitives/window.h"

namespace oarlock {
namespace {

constexpr int64_t kColdBytes = 96 << 20;
constexpr int64_t kPanel = prim::kPanelWidth;

Layout floats(Shape shape) { return Layout::dense(DType::kFloat32, std::move(shape)); }

Tensor filled(int64_t count) {
  Tensor tensor = Tensor::allocate(DType::kFloat32, {count});
  float* data = tensor.data<float>();
  for (int64_t i = 0; i < count; ++i) data[i] = static_cast<float>(i % 61 - 30) / 64;
  return tensor;
}

ScalarProgram bias_then(ScalarOp activation, bool residual = false) {
  ScalarProgram program;
  int32_t sum = program.apply(
      ScalarOp::kAdd, {program.input(0, DType::kFloat32), program.input(1, DType::kFloat32)});
  if (residual) sum = program.apply(ScalarOp::kAdd, {sum, program.input(2, DType::kFloat32)});
  program.finish(activation == ScalarOp::kMax
                     ? program.apply(activation, {sum, program.constant(DType::kFloat32, 0)})
                     : program.apply(activation, {sum}));
  return program;
}

// With `cold`, input 1 is the weights.
void measure(benchmark::State& state, const Operation& op, const std::vector<Layout>& inputs,
             const Layout& output, const Ints& dims, bool cold) {
  static const Tensor weights = filled(2 * kColdBytes / sizeof(float));
  const std::vector types(inputs.size(), DType::kFloat32);
  const auto kernel = cpu::create_kernel({op, types, {types.data(), 1}}, cpu::default_isa());
  const KernelShapes shapes{inputs, {&output, 1}, dims};
  const KernelPlan plan = kernel->prepare(shapes);
  std::vector<Tensor> tensors;
  const auto allocate = [&](int64_t count) {
    return BufferSlice{tensors.emplace_back(filled(count)).buffer.get()};
  };
  std::vector<BufferSlice> slices;
  for (const Layout& input : inputs) slices.push_back(allocate(input.count()));
  if (cold) slices[1] = {weights.buffer.get()};
  const BufferSlice result = allocate(output.count());
  const BufferSlice scratch = allocate(plan.scratch_bytes / sizeof(float) + 1);
  SerialParallel parallel;
  StringPool strings;

  // On a busy machine the quickest run says more than the mean.
  std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
  size_t offset = 0;
  for (auto _ : state) {
    const auto start = std::chrono::steady_clock::now();
    kernel->run({shapes, slices, {&result, 1}, scratch, parallel, strings});
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    offset = (offset + round_up(inputs[1].bytes(), kBufferAlignment)) % kColdBytes;
    if (cold) slices[1].offset = offset;
  }
  state.counters["best_us"] = best.count();
  state.counters["GFLOPS"] = plan.flops / best.count() / 1e3;
  state.SetLabel(std::string(kernel->name()));
}

enum Right { kPacked, kPackedGelu, kRowMajor, kColumnMajor };

void matmul(benchmark::State& state) {
  const int64_t m = state.range(0), k = state.range(1), n = state.range(2), right = state.range(3);
  Operation op{&prim::kMatMul,
               {{"epilogue", bias_then(right == kPackedGelu ? ScalarOp::kGelu : ScalarOp::kMax)}}};
  Layout b = floats({k, n});
  if (right == kColumnMajor) b.strides = {1, k};
  if (right == kPacked || right == kPackedGelu) {
    op.attributes.set("packed_columns", n);
    b = floats({ceil_div(n, kPanel), k, kPanel});
  }
  measure(state, op, {floats({m, k}), b, floats({n})}, floats({m, n}), {}, true);
}

enum Weights { kPanels = 0, kDepthwise = 1, kPanelsAndResidual = 3 };

void conv(benchmark::State& state) {
  const int64_t height = state.range(0), width = state.range(1), c = state.range(2),
                o = state.range(3);
  const int64_t taps = state.range(4), stride = state.range(5), form = state.range(6);
  const Ints kernel{height == 1 ? 1 : taps, taps};
  Operation op{&prim::kConv,
               {{"kernel", kernel},
                {"strides", Ints{stride, stride}},
                {"dilations", Ints{1, 1}},
                {"groups", form == kDepthwise ? c : 1},
                {"channels", o},
                {"weights", "panels"},
                {"epilogue", bias_then(ScalarOp::kMax, form == kPanelsAndResidual)}}};
  Layout w = floats({1, ceil_div(o, kPanel), product(kernel) * c, kPanel});
  if (form == kDepthwise) {
    op.attributes.set("weights", "interleaved");
    w = floats({ceil_div(o, kPanel), product(kernel), kPanel});
  }
  const Layout output = floats({1, ceil_div(height, stride), ceil_div(width, stride), o});
  std::vector inputs{floats({1, height, width, c}), w, floats({o})};
  if (form == kPanelsAndResidual) inputs.push_back(output);
  measure(state, op, inputs, output, {kernel[0] / 2, taps / 2, kernel[0] / 2, taps / 2}, true);
}

void attention(benchmark::State& state) {
  const int64_t heads = state.range(0), queries = state.range(1), keys = state.range(2),
                depth = state.range(3);
  const Layout cache = floats({1, heads, keys, depth});
  measure(state, {&prim::kAttention, {{"scale", 0.125}}},
          {floats({1, heads, queries, depth}), cache, cache, floats({keys})},
          floats({1, queries, heads, depth}), {}, false);
}

void conv_cases(benchmark::internal::Benchmark* cases) {
  cases->Args({224, 224, 3, 64, 7, 2, kPanels})->Args({224, 224, 3, 32, 3, 2, kPanels});
  for (int64_t side = 56, c = 64; side >= 7; side /= 2, c *= 2) {
    cases->Args({side, side, c, c, 3, 1, kPanels});
    cases->Args({side, side, c, 4 * c, 1, 1, kPanelsAndResidual})
        ->Args({side, side, 4 * c, c, 1, 1, kPanels});
  }
  cases->Args({56, 56, 128, 128, 3, 2, kPanels});
  cases->Args({112, 112, 16, 96, 1, 1, kPanels})->Args({112, 112, 32, 16, 1, 1, kPanels});
  cases->Args({56, 56, 24, 144, 1, 1, kPanels})->Args({56, 56, 144, 24, 1, 1, kPanels});
  cases->Args({112, 112, 32, 32, 3, 1, kDepthwise})->Args({112, 112, 96, 96, 3, 2, kDepthwise});
  cases->Args({56, 56, 144, 144, 3, 1, kDepthwise})->Args({14, 14, 384, 384, 3, 1, kDepthwise});
  cases->Args({28, 28, 240, 240, 5, 1, kDepthwise})
      ->Args({14, 14, 384, 384, 7, 1, kDepthwise})
      ->Args({7, 7, 960, 960, 3, 1, kDepthwise});
  cases->Args({1, 16384, 32, 32, 7, 1, kPanels})->Args({1, 16384, 32, 1, 7, 1, kPanels});
  cases->Args({1, 2048, 128, 128, 11, 1, kPanels})->Args({1, 16384, 32, 32, 3, 1, kPanels});
  cases->Args({1, 311, 192, 384, 5, 1, kPanels})->Args({1, 1024, 256, 256, 7, 1, kPanels});
}

BENCHMARK(matmul)
    ->ArgNames({"m", "k", "n", "right"})
    ->ArgsProduct({{1, 4, 16, 128}, {768}, {3072}, {kPacked, kRowMajor, kColumnMajor}})
    ->ArgsProduct({{16, 128, 1024}, {384}, {1536}, {kPacked, kPackedGelu}})
    ->ArgsProduct({{16, 128, 1024}, {1536}, {384}, {kPacked}})
    ->Args({197, 3072, 768, kPacked})
    ->Args({4, 4, 4, kRowMajor});
BENCHMARK(conv)->ArgNames({"h", "w", "c", "o", "taps", "stride", "form"})->Apply(conv_cases);
BENCHMARK(attention)
    ->ArgNames({"heads", "queries", "keys", "depth"})
    ->Args({12, 16, 16, 32})
    ->Args({12, 128, 128, 32})
    ->Args({12, 197, 197, 64})
    ->Args({1, 1500, 1500, 64})
    ->Args({12, 1, 512, 64});

}  // namespace
}  // namespace oarlock
