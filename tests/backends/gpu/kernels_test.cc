// What the shared suite cannot say: which variant runs, what is built, and what only GPUs cover.
#include "backends/gpu/kernels/kernels.h"

#include <cmath>

#include "core/strings.h"
#include "program/primitives/indexing.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/ordering.h"
#include "tests/backends/gpu/gpu_under_test.h"
#include "tests/backends/suite/product_cases.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

using enum DType;

struct Case {
  std::string_view variant;
  std::vector<Tensor> inputs;
  std::vector<int64_t> dims;
};

// The parameter is how many threads a group may have.
class GpuVariants : public testing::TestWithParam<int> {
 protected:
  Tensor floats(Shape shape) { return random_.tensor(kFloat32, std::move(shape)); }

  // One kernel object takes the cases in turn, and builds nothing once it exists.
  void check(const Operation& op, const std::vector<Case>& cases) {
    PretendingBuilder builder(PretendingBuilder::kLarge, GetParam());
    Subject subject = builder.subject();
    int builds = 0;
    subject.factory = [&](const KernelRequest& request) {
      std::unique_ptr<Kernel> kernel = gpu::create_kernel(request, builder);
      builds = builder.builds();
      return kernel;
    };
    KernelChecker checker = subject.checker(op);
    for (const auto& [variant, inputs, dims] : cases) {
      EXPECT_TRUE(checker.matches_reference(inputs, dims));
      EXPECT_EQ(checker.kernel_name(), variant);
    }
    EXPECT_GT(builds, 0);
    EXPECT_EQ(builder.builds(), builds) << op.primitive->name;
  }

  Random random_{1};
};

TEST_P(GpuVariants, Copy) {
  check({&prim::kCopy}, {{"copy", {floats({3, 5})}},
                         {"copy.transpose", {column_major(floats({2, 37, 41}))}},
                         {"copy", {random_.strided(floats({2, 3, 2, 3, 2, 3}))}}});
}

TEST_P(GpuVariants, Reduce) {
  check({&prim::kReduce, {{"kind", "mean"}, {"axes", Ints{1}}}},
        {{"reduce", {floats({9, 70, 1})}},
         {"reduce", {floats({2, 30, 50})}},
         {"reduce.two_stages", {floats({1, 9000, 1})}},
         {"reduce.two_stages", {floats({1, 1100, 9})}}});
}

TEST_P(GpuVariants, MatMul) {
  Operation op{&prim::kMatMul};
  std::vector<Tensor> unused(2);
  add_epilogue(3, {1}, random_, op, unused);
  check(op, {{"matmul.few_rows", {floats({1, 70}), floats({70, 40}), floats({40})}},
             {"matmul.few_rows", {floats({3, 70}), column_major(floats({70, 40})), floats({})}},
             {"matmul.tiled", {floats({2, 35, 20}), floats({20, 67}), floats({35, 1})}},
             {"matmul.tiled", {floats({5, 270}), floats({270, 9}), floats({9})}}});  // In parts.
}

TEST(GpuKernels, LargeProductsGoToTheLibraryIfThereIsOne) {
  if (effort() == Effort::kEmulated) GTEST_SKIP() << "too large";
  Random random(6);
  for (const int epilogue : {0, 3}) {
    for (int form = 0; form < 8; ++form) {
      Operation op{&prim::kMatMul};
      std::vector inputs{random.tensor(kFloat32, {2, 21, 300}),
                         random.tensor(kFloat32, {form < 4 ? 1 : 2, 300, 43})};
      if (form % 2 == 1) inputs[0] = column_major(inputs[0]);
      if (form % 4 >= 2) inputs[1] = column_major(inputs[1]);
      add_epilogue(epilogue, {2, 21, 43}, random, op, inputs);
      for (const int units : {PretendingBuilder::kSmall, PretendingBuilder::kLarge}) {
        PretendingBuilder builder(units);
        KernelChecker checker = builder.subject().checker(op);
        EXPECT_TRUE(checker.matches_reference(inputs));
        EXPECT_EQ(checker.kernel_name(),
                  units == PretendingBuilder::kLarge ? "matmul.library" : "matmul.tiled");
      }
    }
  }
}

TEST(GpuKernels, ALargeBatchGoesToTheLibraryInPieces) {
  if (effort() == Effort::kEmulated) GTEST_SKIP() << "too large";
  Random random(8);
  PretendingBuilder builder(PretendingBuilder::kLarge);
  KernelChecker checker = builder.subject().checker({&prim::kMatMul});
  EXPECT_TRUE(checker.matches_reference(
      {random.tensor(kFloat32, {65'540, 5, 1}), random.tensor(kFloat32, {65'540, 1, 2})}));
  EXPECT_EQ(checker.kernel_name(), "matmul.library");
}

TEST_P(GpuVariants, Conv) {
  const Conv conv{{}, 6, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}};
  check(conv.operation("plain"),
        {{"conv.tiled", {floats({1, 9, 8, 3}), floats({3, 3, 3, 6})}, conv.pads},
         {"conv.tiled", {floats({1, 2, 3, 30}), floats({3, 3, 30, 6})}, conv.pads}});  // In parts.
}

TEST_P(GpuVariants, Attention) {
  const auto operands = [&](int64_t queries, int64_t keys) {
    return std::vector{floats({1, 2, queries, 9}), floats({1, 1, keys, 9}),
                       floats({1, 1, keys, 67}), floats({keys})};
  };
  check({&prim::kAttention, {{"scale", 0.5}}}, {{"attention", operands(5, 70)},
                                                {"attention.decode", operands(1, 7)},
                                                {"attention.decode", operands(2, 300)}});
}

TEST_P(GpuVariants, Scatter) {
  const auto operands = [&](int64_t updates) {
    return std::vector{floats({20, 3}), random_.tensor(kInt64, {updates, 3}, -20, 19),
                       floats({updates, 3})};
  };
  check({&prim::kScatterElements, {{"axis", int64_t{0}}, {"reduction", "none"}}},
        {{"scatter_elements", operands(5)}, {"scatter_elements.claims", operands(300)}});
}

// With room for each of them, the arguments would be more than a GPU takes.
TEST_P(GpuVariants, AxesOfSizeOneTakeNoRoom) {
  const auto tall = [](int64_t first, int64_t last) {
    Shape shape(200, 1);
    shape[0] = first;
    shape[199] = last;
    return shape;
  };
  const Tensor x = floats(tall(3, 5));
  const Tensor indices = random_.tensor(kInt64, tall(2, 5), -3, 2);
  const Attributes along{{"axis", int64_t{0}}};
  ScalarProgram sum;
  sum.finish(sum.apply(ScalarOp::kAdd, {sum.input(0, kFloat32), sum.input(1, kFloat32)}));
  Ints pads(400, 0);
  pads[0] = pads[7] = pads[399] = 1;
  check({&prim::kMap, {{"program", sum}}}, {{"map", {x, floats(tall(3, 1))}}});
  check({&prim::kCopy}, {{"copy", {x}}});
  check({&prim::kConcat, along}, {{"concat", {x, floats(tall(2, 5))}}});
  check({&prim::kPad, {{"mode", "constant"}}}, {{"pad", {x, floats({})}, pads}});
  check({&prim::kReduce, {{"kind", "sum"}, {"axes", Ints{0}}}}, {{"reduce", {x}}});
  check({&prim::kMatMul}, {{"matmul.few_rows", {x, floats({5, 4})}}});
  check({&prim::kGatherElements, along}, {{"gather_elements", {x, indices}}});
  check({&prim::kScatterElements, {{"axis", int64_t{0}}, {"reduction", "none"}}},
        {{"scatter_elements", {x, indices, floats(tall(2, 5))}}});
}

// Small groups need builds of their own.
INSTANTIATE_TEST_SUITE_P(Threads, GpuVariants, testing::ValuesIn(choices(2, {256, 64, 16})),
                         testing::PrintToStringParamName());

TEST(GpuKernels, AHighRankBuildsOnce) {
  Random random(1);
  PretendingBuilder builder(PretendingBuilder::kSmall);
  KernelChecker checker = builder.subject().checker({&prim::kPad, {{"mode", "wrap"}}});
  for (const int64_t size : {2, 1, 2}) {
    EXPECT_TRUE(checker.matches_reference(
        {random.tensor(kFloat32, Shape(9, size)), random.tensor(kFloat32, {})},
        {1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}));
    EXPECT_EQ(builder.builds(), 2);
  }
}

TEST(GpuKernels, IntegerProductsWrap) {
  Random random(2);
  for (const DType type : choices(1, {kInt32, kInt8, kInt64})) {
    for (const int64_t rows : {2, 9}) {
      EXPECT_TRUE(matches_everywhere({&prim::kMatMul},
                                     {random.with_special_values(random.tensor(type, {rows, 300})),
                                      random.with_special_values(random.tensor(type, {300, 7}))}));
    }
  }
}

TEST(GpuKernels, AnIntegerMeanDoesNotOverflow) {
  Random random(3);
  EXPECT_TRUE(matches_everywhere({&prim::kReduce, {{"kind", "mean"}, {"axes", Ints{1}}}},
                                 {random.tensor(kInt32, {3, 50}, -2e9, -1e9)}));
}

TEST(GpuKernels, CumulativeLogSumExp) {
  Random random(4);
  for (const int64_t exclusive : {0, 1}) {
    const Attributes attributes{
        {"axis", int64_t{1}}, {"kind", "logsumexp"}, {"exclusive", exclusive}};
    EXPECT_TRUE(matches_everywhere(
        {&prim::kCumulative, attributes},
        {random.with_special_values(random.tensor(kFloat32, {9, 70}, -90, 90), 0.03)}));
  }
}

TEST(GpuKernels, ARangeIsChecked) {
  const Operation op{&prim::kCheckRange, {{"what", "a {length}"}}};
  const Tensor x = Tensor::from_ints(kInt32, {3}, Ints{2, 9, 4});
  EXPECT_TRUE(matches_everywhere(op, {x}, {2, 9}));
  EXPECT_ERROR(subjects()[0].checker(op).run({x}, {0, 8}, {x.layout}), kInput,
               "a {length} is 9, but must be from 0 to 8");
}

TEST(GpuKernels, ManyDimsTakeSeveralLaunches) {
  const Ints dims = Random(5).tensor(kInt64, {40}).to_ints();
  EXPECT_TRUE(matches_everywhere(
      {&prim::kFromDims, {{"dtype", as_attribute(kInt64)}, {"shape", Ints{40}}}}, {}, dims));
}

TEST(GpuKernels, PositionsMayNeedMoreThan32Bits) {
  constexpr int64_t kFar = INT32_MAX;
  const Operation op{&prim::kPool,
                     {{"kind", "mean"},
                      {"count_padding", int64_t{1}},
                      {"kernel", Ints{3}},
                      {"strides", Ints{1}},
                      {"dilations", Ints{kFar}}}};
  EXPECT_TRUE(matches_everywhere(op, {Random(7).tensor(kFloat32, {1, 5, 2})}, {kFar, kFar - 2, 5}));
}

TEST(GpuKernels, AHugeGridTakesSeveralLaunches) {
  struct Recorder final : gpu::LaunchQueue {
    void submit(const Submission&, Worker&, Event&) noexcept override {}
    bool multiply(const gpu::Product&) override { return false; }
    void launch(const gpu::Launch& launch) override {
      const int64_t threads = int64_t{launch.groups[0]} * launch.threads[0];
      EXPECT_LE(threads, INT32_MAX);
      EXPECT_EQ(launch.integers[0] * launch.threads[0], covered);
      covered += threads;
    }
    int64_t covered = 0;
  } queue;
  const int64_t count = (int64_t{1} << 33) + 4096;
  const Layout y = Layout::dense(kInt64, {count});
  const Operation op{&prim::kIota};
  const std::unique_ptr<Kernel> kernel = subjects()[0].factory({op, {}, {&y.dtype, 1}});
  const KernelShapes shapes{{}, {&y, 1}, {&count, 1}};
  const BufferSlice nowhere;
  SerialParallel serial;
  StringPool strings;
  kernel->prepare(shapes);
  kernel->run({shapes, {}, {&nowhere, 1}, {}, serial, strings, &queue});
  EXPECT_EQ(queue.covered, count);
}

TEST(GpuKernels, TheScratchSizeOfAttentionDoesNotWrap) {
  constexpr int64_t kHeads = int64_t{1} << 22;
  const Layout keys{kFloat32, {1, 1, int64_t{1} << 46, 2}, {0, 0, 0, 1}};
  const std::vector inputs{Layout::dense(kFloat32, {1, kHeads, 1, 2}), keys, keys};
  const Layout y = Layout::dense(kFloat32, {1, 1, kHeads, 2});
  const Operation op{&prim::kAttention, {{"scale", 1.0}}};
  const std::unique_ptr<Kernel> kernel =
      subjects()[0].factory({op, std::vector(3, kFloat32), {&y.dtype, 1}});
  EXPECT_EQ(kernel->prepare({inputs, {&y, 1}}).scratch_bytes, size_t{INT64_MAX});
}

TEST(GpuSupport, DiffersOnlyInArithmeticOnFloat64) {
  const auto both = [](const Operation& op, DType type) {
    return std::pair{gpu::opencl_supports(op, {&type, 1}, {&type, 1}),
                     gpu::cuda_supports(op, {&type, 1}, {&type, 1})};
  };
  ScalarProgram through_float64;
  const int32_t wide =
      through_float64.convert(ScalarOp::kCast, through_float64.input(0, kInt32), kFloat64);
  through_float64.finish(through_float64.convert(ScalarOp::kCast, wide, kInt32));
  EXPECT_EQ(both({&prim::kSoftmax}, kFloat32), std::pair(true, true));
  EXPECT_EQ(both({&prim::kSoftmax}, kFloat64), std::pair(false, true));
  EXPECT_EQ(both({&prim::kMap, {{"program", through_float64}}}, kInt32), std::pair(false, true));
  EXPECT_EQ(both({&prim::kCopy}, kFloat64), std::pair(true, true));
  EXPECT_EQ(both({&prim::kCopy}, kString), std::pair(false, false));
  EXPECT_EQ(both({&prim::kDeterminant}, kFloat32), std::pair(false, false));
}

}  // namespace
}  // namespace oarlock::test
