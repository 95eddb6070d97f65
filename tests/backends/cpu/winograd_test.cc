#include <cmath>

#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

Conv three_by_three(Shape input, int64_t outputs, Ints pads = {1, 1, 1, 1},
                    Ints dilations = {1, 1}) {
  return {std::move(input), outputs, {3, 3}, {1, 1}, std::move(dilations), std::move(pads)};
}

std::vector<Tensor> inputs_of(Random& random, const Conv& conv) {
  return {random.tensor(kFloat, conv.input, -0.25, 0.25),
          random_panels(random, {conv.groups}, 9 * conv.input.back() / conv.groups,
                        conv.outputs / conv.groups)};
}

testing::AssertionResult matches(Random& random, const Conv& conv, int epilogue,
                                 std::string_view algorithm = "conv.winograd") {
  Operation op = conv.operation("panels");
  std::vector inputs = inputs_of(random, conv);
  add_epilogue(epilogue, conv.output(), random, op, inputs);
  return matches_everywhere(op, inputs, conv.pads, algorithm, 5e-5);
}

TEST(CpuWinograd, LargeTiles) {
  Random random(4);
  for (int round = 0; round < 4 * kEpilogues; ++round) {
    Ints pads(4);
    for (int64_t& pad : pads) pad = random.pick({0, 1, 1, 3});
    const Shape input{random.integer(1, 2), random.integer(15, 20), random.integer(15, 20),
                      random.pick({24, 29, 32})};
    const Conv conv = three_by_three(input, random.pick({16, 21, 27, 70}), pads);
    ASSERT_TRUE(matches(random, conv, round % kEpilogues));
  }
}

// Tiles of four would be half empty on two lines.
TEST(CpuWinograd, SmallTiles) {
  Random random(5);
  for (int round = 0; round < 2 * kEpilogues; ++round) {
    const Shape input{random.integer(1, 2), 2, random.integer(33, 50), random.pick({75, 96})};
    ASSERT_TRUE(matches(random, three_by_three(input, random.pick({40, 67})), round % kEpilogues));
  }
}

TEST(CpuWinograd, Dilated) {
  Random random(6);
  for (int round = 0; round < kEpilogues; ++round) {
    const Ints dilations{random.integer(1, 3), random.integer(2, 3)};
    const Ints pads{dilations[0], dilations[1], random.integer(0, 3), random.integer(0, 3)};
    const Shape input{random.integer(1, 2), random.integer(21, 26), random.integer(21, 26), 36};
    ASSERT_TRUE(matches(random, three_by_three(input, 24, pads, dilations), round));
  }
}

TEST(CpuWinograd, Groups) {
  Random random(10);
  for (int round = 0; round < kEpilogues; ++round) {
    const int64_t groups = random.integer(2, 3);
    const Shape input{random.integer(1, 2), random.pick({16, 19}), random.pick({20, 23}),
                      groups * random.pick({24, 29, 32})};
    Conv conv = three_by_three(input, groups * random.pick({16, 24, 37}));
    conv.groups = groups;
    ASSERT_TRUE(matches(random, conv, round));
  }
}

TEST(CpuWinograd, FewPatches) {
  Random random(11);
  for (int round = 0; round < 2 * kEpilogues; ++round) {
    const Shape input{random.integer(1, 2), random.integer(7, 8), random.integer(7, 8),
                      random.pick({61, 64, 70, 99})};
    const Conv conv = three_by_three(input, random.pick({40, 50, 64, 71}));
    ASSERT_TRUE(matches(random, conv, round % kEpilogues));
  }
  // The last group of patches is not full.
  EXPECT_TRUE(matches(random, three_by_three({1, 4, 28, 64}, 48), 1));
}

TEST(CpuWinograd, ManyBlocksAndSlices) {
  Random random(7);
  EXPECT_TRUE(matches(random, three_by_three({2, 43, 46, 16}, 80), 9));
  // Not clamped: the tolerance is relative to the largest output, and the error to the sums.
  EXPECT_TRUE(matches(random, three_by_three({1, 8, 20, 520}, 24), 1));
  EXPECT_TRUE(matches(random, three_by_three({1, 8, 12, 130}, 150), 1));
}

TEST(CpuWinograd, LeavesWhatWouldNotPay) {
  Random random(8);
  EXPECT_TRUE(matches(random, three_by_three({1, 20, 20, 3}, 16), 1, "conv.direct"));
  EXPECT_TRUE(matches(random, three_by_three({1, 2, 2, 64}, 64), 1, "conv.indirect"));
}

TEST(CpuWinograd, KeepsInfinityWithinItsWindows) {
  Random random(9);
  for (const Shape& input : {Shape{1, 16, 15, 32}, Shape{1, 2, 66, 80}}) {
    const Conv conv = three_by_three(input, 40);
    for (const float value : {INFINITY, NAN}) {
      for (const int64_t pixel : {0, 33, 44, 45, 131}) {
        Operation op = conv.operation("panels");
        std::vector inputs = inputs_of(random, conv);
        add_epilogue(pixel % 2, conv.output(), random, op, inputs);
        inputs[0].data<float>()[pixel * input.back() + 5] = value;
        EXPECT_TRUE(matches_everywhere(op, inputs, conv.pads, "conv.winograd", 5e-5));
      }
    }
  }
}

// G w G^T for random 3 x 3 kernels w, packed.
Tensor winograd_weights(Random& random, int64_t tile, int64_t channels, int64_t outputs) {
  const std::span<const double> g = prim::winograd_weight_transform(tile);
  const int64_t side = tile + 2;
  const Tensor taps = random_panels(random, {9}, channels, outputs);
  Shape shape = taps.shape();
  shape[0] = side * side;
  Tensor weights = Tensor::allocate(kFloat, shape);
  const int64_t size = taps.count() / 9;
  const float* source = taps.data<float>();
  float* target = weights.data<float>();
  for (int64_t point = 0; point < side * side; ++point) {
    double factors[9];
    for (int tap = 0; tap < 9; ++tap)
      factors[tap] = g[point / side * 3 + tap / 3] * g[point % side * 3 + tap % 3];
    for (int64_t i = 0; i < size; ++i) {
      double sum = 0;
      for (int tap = 0; tap < 9; ++tap) sum += factors[tap] * source[tap * size + i];
      *target++ = static_cast<float>(sum);
    }
  }
  return weights;
}

testing::AssertionResult winograd_matches(Random& random, int64_t tile, const Shape& input,
                                          int64_t outputs, const Ints& pads, int epilogue) {
  const Conv conv{input, outputs, {3, 3}, {1, 1}, {1, 1}, pads};
  Operation op = conv.operation("winograd");
  op.attributes.set("tile", tile);
  std::vector inputs{random.tensor(kFloat, input, -0.25, 0.25),
                     winograd_weights(random, tile, input.back(), outputs)};
  add_epilogue(epilogue, conv.output(), random, op, inputs);
  return matches_everywhere(op, inputs, pads, "conv.winograd", 5e-5);
}

TEST(CpuWinograd, StoredWeights) {
  Random random(4);
  for (const int64_t tile : {2, 4}) {
    for (int round = 0; round < 4 * kEpilogues; ++round) {
      Ints pads(4);
      for (int64_t& pad : pads) pad = random.pick({0, 1, 1, 3});
      const Shape input{random.integer(1, 2), std::max(random.integer(1, 9), 3 - pads[0] - pads[2]),
                        std::max(random.integer(1, 9), 3 - pads[1] - pads[3]),
                        random.pick({0, 1, 5, 16, 21})};
      ASSERT_TRUE(winograd_matches(random, tile, input, random.pick({1, 16, 27, 70}), pads,
                                   round % kEpilogues));
    }
    EXPECT_TRUE(winograd_matches(random, tile, {2, 23, 26, 8}, 80, {1, 1, 1, 1}, 9));
    // Not clamped: the tolerance is relative to the largest output, and the error to the sums.
    EXPECT_TRUE(winograd_matches(random, tile, {1, 5, 15, 520}, 8, {1, 1, 1, 1}, 1));
  }
}

TEST(CpuWinograd, WithStoredWeightsKeepsInfinityWithinItsWindows) {
  Random random(8);
  const Conv conv{{1, 9, 10, 20}, 70, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}};
  for (const int64_t tile : {2, 4}) {
    for (const float value : {INFINITY, NAN}) {
      for (const int64_t pixel : {0, 33, 44, 45, 89}) {
        Operation op = conv.operation("winograd");
        op.attributes.set("tile", tile);
        std::vector inputs{random.tensor(kFloat, conv.input),
                           winograd_weights(random, tile, 20, 70)};
        add_epilogue(pixel % 2, conv.output(), random, op, inputs);
        inputs[0].data<float>()[pixel * 20 + 5] = value;
        EXPECT_TRUE(matches_everywhere(op, inputs, conv.pads, "conv.winograd", 5e-5));
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::test
