#include <cmath>

#include "backends/reference/reference.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

Conv random_conv(Random& random, int64_t group, int64_t groups) {
  const int64_t rank = random.pick({1, 2, 2, 2});
  Conv conv{.input = {random.integer(1, 2)}, .outputs = group * groups, .groups = groups};
  conv.pads.resize(2 * rank);
  for (int64_t i = 0; i < rank; ++i) {
    conv.kernel.push_back(random.pick({1, 2, 3, 3, 5, 7}));
    conv.strides.push_back(random.pick({1, 1, 2, 3}));
    conv.dilations.push_back(random.pick({1, 1, 2}));
    conv.pads[i] = random.pick({0, 1, 1, 8});
    conv.pads[i + rank] = random.pick({0, 1, 3});
    const int64_t least =
        (conv.kernel[i] - 1) * conv.dilations[i] + 1 - conv.pads[i] - conv.pads[i + rank];
    conv.input.push_back(std::max(least, random.integer(0, rank == 1 ? 500 : 26)));
  }
  conv.input.push_back(conv.outputs);
  return conv;
}

Tensor interleaved_weights(Random& random, const Conv& conv) {
  return random_panels(random, {}, product(conv.kernel) * conv.outputs / conv.groups, conv.outputs);
}

TEST(CpuPlaneConv, NarrowGroups) {
  Random random(1);
  for (int round = 0; round < 15 * kEpilogues; ++round) {
    const int64_t group = random.pick({1, 1, 1, 2, 4, 8});
    const Conv conv = random_conv(random, group, random.integer(2, 2 + 50 / group));
    Operation op = conv.operation("interleaved");
    std::vector inputs{random.tensor(kFloat, conv.input), interleaved_weights(random, conv)};
    add_epilogue(round % kEpilogues, conv.output(), random, op, inputs);
    ASSERT_TRUE(matches_everywhere(op, inputs, conv.pads,
                                   group == 1 ? "conv.depthwise_planes" : "conv.grouped_planes"));
  }
}

TEST(CpuPlaneConv, WideWindowsInRunsOfEveryLength) {
  Random random(5);
  for (const int64_t taps : {4, 9, 13, 31}) {
    for (const int64_t stride : {1, 2, 3}) {
      const Conv conv{{1, 3, 50, 37}, 37, {2, taps}, {1, stride}, {1, 1}, {0, 4, 1, 2}, 37};
      const std::vector inputs{random.tensor(kFloat, conv.input),
                               interleaved_weights(random, conv)};
      EXPECT_TRUE(matches_everywhere(conv.operation("interleaved"), inputs, conv.pads));
    }
  }
}

TEST(CpuPlaneConv, InfinityStaysWithinItsGroup) {
  Random random(2);
  for (const int64_t group : {1, 2, 4, 8}) {
    const Conv conv{{1, 9, 9, 48}, 48, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}, 48 / group};
    const std::vector inputs{random.with_special_values(random.tensor(kFloat, conv.input), 0.005),
                             interleaved_weights(random, conv)};
    EXPECT_TRUE(matches_everywhere(conv.operation("interleaved"), inputs, conv.pads));
  }
}

// Some are clamps, and some do not leave the padding zero.
ScalarProgram random_activation(Random& random) {
  using enum ScalarOp;
  ScalarProgram p;
  const int32_t x = p.input(0, kFloat);
  const int32_t low = p.apply(kMax, {x, p.constant(kFloat, 0.25)});
  const int32_t high = p.apply(kMin, {p.constant(kFloat, 0.75), x});
  p.finish(random.pick({x, low, high, p.apply(kMin, {low, p.constant(kFloat, 1)}),
                        p.apply(kMax, {high, p.constant(kFloat, -1)}), p.apply(kSigmoid, {x}),
                        p.apply(kMul, {x, high})}));
  return p;
}

// A `depth` or `outputs` of 0 leaves out the expansion or the projection.
testing::AssertionResult separable_matches(Random& random, Conv conv, int64_t depth,
                                           int64_t outputs, int epilogue) {
  const int64_t channels = conv.outputs;
  Operation op{&prim::kSeparableConv, conv.operation("interleaved").attributes};
  if (depth > 0) conv.input.back() = depth;
  std::vector inputs{random.tensor(kFloat, conv.input, -0.5, 0.5)};
  if (depth > 0) {
    op.attributes.set("expanded", random_activation(random));
    inputs.push_back(random_panels(random, {}, depth, channels));
    inputs.push_back(random.tensor(kFloat, {channels}));
  }
  inputs.push_back(interleaved_weights(random, conv));
  if (outputs > 0) {
    op.attributes.set("filtered", random_activation(random));
    op.attributes.set("outputs", conv.outputs = outputs);
    inputs.push_back(random.tensor(kFloat, {channels}));
    inputs.push_back(random_panels(random, {}, channels, outputs));
  }
  // The epilogue numbers its extras from those of the last stage.
  std::vector<Tensor> last_stage(2);
  add_epilogue(epilogue, conv.output(), random, op, last_stage);
  inputs.insert(inputs.end(), last_stage.begin() + 2, last_stage.end());
  return matches_everywhere(op, inputs, conv.pads, "conv.separable");
}

TEST(CpuPlaneConv, Separable) {
  Random random(3);
  for (int round = 0; round < 12 * kEpilogues; ++round) {
    const int64_t group = random.pick({1, 1, 1, 4});
    const Conv conv = random_conv(random, group, random.integer(2, 50 / group));
    ASSERT_TRUE(separable_matches(random, conv, round % 3 == 0 ? 0 : random.integer(1, 21),
                                  round % 3 == 1 ? 0 : random.integer(1, 35), round % kEpilogues));
  }
}

TEST(CpuPlaneConv, ManyBandsStepsAndParts) {
  Random random(4);
  const Ints one{1, 1};
  const Conv wide{{1, 11, 401, 20}, 20, {3, 3}, {2, 2}, one, {1, 1, 1, 1}, 20};
  const Conv tall{{2, 70, 30, 24}, 24, {3, 3}, one, one, {1, 1, 1, 1}, 24};
  const Conv deep{{1, 12, 60, 700}, 700, {5, 3}, one, one, {2, 1, 2, 1}, 700};
  // Whole bands and steps lie in the padding.
  const Conv padded{{1, 3, 5, 8}, 8, {3, 3}, one, one, {9, 400, 9, 400}, 8};
  for (const Conv& conv : {wide, tall, deep, padded}) {
    EXPECT_TRUE(separable_matches(random, conv, 5, 9, 2));
    EXPECT_TRUE(separable_matches(random, conv, 5, 0, 9));
    EXPECT_TRUE(separable_matches(random, conv, 0, 9, 4));
  }
}

TEST(CpuPlaneConv, TheShapeRuleRefusesWhatTheKernelCannotDo) {
  Random random(5);
  const auto evaluate = [&](const Conv& conv) {
    const std::vector inputs{random.tensor(kFloat, conv.input), interleaved_weights(random, conv)};
    reference::evaluate(conv.operation("interleaved"), inputs, conv.pads);
  };
  EXPECT_NO_THROW(evaluate({{1, 9, 8}, 8, {3}, {1}, {1}, {0, 0}, 2}));
  EXPECT_THROW(evaluate({{1, 9, 6}, 6, {3}, {1}, {1}, {0, 0}, 2}), Error);
  EXPECT_THROW(evaluate({{1, 9, 4}, 8, {3}, {1}, {1}, {0, 0}, 4}), Error);
  EXPECT_THROW(evaluate({{1, 9, 8}, 8, {3}, {1000}, {1}, {0, 0}, 8}), Error);
  EXPECT_THROW(evaluate({{1, 9, 8}, 8, {3}, {1}, {500}, {500, 500}, 8}), Error);
}

}  // namespace
}  // namespace oarlock::test
