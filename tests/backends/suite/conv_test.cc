#include <cmath>

#include "base/math.h"
#include "program/primitives/math.h"
#include "program/primitives/window.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

using namespace std::literals;

constexpr DType kFloat = DType::kFloat32;

testing::AssertionResult conv_matches(Random& random, const Conv& conv, const std::string& form,
                                      int epilogue, std::string_view algorithm = {}) {
  const int64_t group_inputs = conv.input.back() / conv.groups;
  Shape plain(conv.kernel);
  plain.push_back(group_inputs);
  plain.push_back(conv.outputs);
  std::vector inputs{random.tensor(kFloat, conv.input),
                     form == "plain"
                         ? random.tensor(kFloat, plain)
                         : random_panels(random, {conv.groups}, product(conv.kernel) * group_inputs,
                                         conv.outputs / conv.groups)};
  Operation op = conv.operation(form);
  add_epilogue(epilogue, conv.output(), random, op, inputs);
  return matches_everywhere(op, inputs, conv.pads, algorithm);
}

Conv random_window(Random& random, int64_t channels, int64_t outputs, int64_t groups) {
  Conv conv{.input = {random.integer(1, 2)}, .outputs = outputs, .groups = groups};
  const int64_t rank = random.integer(1, 3);
  conv.pads.resize(2 * rank);
  for (int64_t i = 0; i < rank; ++i) {
    conv.kernel.push_back(random.integer(1, 5 - rank));
    conv.strides.push_back(random.pick({1, 1, 2, 3}));
    conv.dilations.push_back(random.pick({1, 1, 2}));
    conv.pads[i] = random.pick({0, 0, 1, 4});
    conv.pads[i + rank] = random.pick({0, 0, 1, 3});
    const int64_t least =
        (conv.kernel[i] - 1) * conv.dilations[i] + 1 - conv.pads[i] - conv.pads[i + rank];
    conv.input.push_back(std::max(least, random.integer(0, 24 / (rank * rank) + 1)));
  }
  conv.input.push_back(channels);
  return conv;
}

TEST(Conv, AnyWindow) {
  Random random(1);
  for (int round = 0; round < trials(250); ++round) {
    const int64_t groups = random.pick({1, 1, 2, 3});
    const Conv conv = random_window(random, groups * random.pick({0, 1, 3, 3, 8, 17}),
                                    groups * random.pick({1, 5, 16, 35}), groups);
    ASSERT_TRUE(conv_matches(random, conv, random.pick({"plain", "panels"}), round % kEpilogues));
  }
}

TEST(Conv, Depthwise) {
  Random random(2);
  for (int round = 0; round < trials(120); ++round) {
    const int64_t channels = random.pick({2, 8, 19, 32, 59});
    const Conv conv =
        random_window(random, channels, channels * random.pick({1, 1, 2, 3}), channels);
    ASSERT_TRUE(conv_matches(random, conv, "plain", round % kEpilogues));
  }
  const Conv large{{2, 31, 29, 40}, 80, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}, 40};
  EXPECT_TRUE(conv_matches(random, large, "plain", 4, "conv.depthwise"));
}

TEST(Conv, DepthwiseSquares) {
  Random random(5);
  for (int round = 0; round < trials(6 * kEpilogues); ++round) {
    const int64_t channels = random.pick({16, 19, 40, 300});
    const int64_t side = random.pick({3, 3, 5, 7});
    Conv conv{{random.integer(1, 2)}, channels, {side, side}, {1, 1}, {1, 1}, Ints(4), channels};
    for (int64_t& pad : conv.pads) pad = random.pick<int64_t>({0, side / 2, side / 2, side + 1});
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t padded = side - 1 + random.integer(4, 13);
      conv.input.push_back(std::max<int64_t>(padded - conv.pads[axis] - conv.pads[axis + 2], 0));
    }
    conv.input.push_back(channels);
    ASSERT_TRUE(conv_matches(random, conv, "plain", round % kEpilogues, "conv.depthwise"));
  }
  const Conv pairs{{1, 6, 6, 32}, 16, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}, 16};
  EXPECT_TRUE(conv_matches(random, pairs, "plain", 1, "conv.indirect"));
}

TEST(Conv, FewChannelsInAGroup) {
  Random random(8);
  for (int round = 0; round < trials(4 * kEpilogues); ++round) {
    const int64_t groups = random.pick({1, 1, 2, 5});
    const Conv conv{{random.integer(1, 2), random.integer(7, 30), random.integer(9, 30),
                     groups * random.pick({1, 3, 3, 24})},
                    groups * random.pick({5, 16, 24, 41}),
                    {random.integer(1, 4), random.pick({2, 4, 5})},
                    {random.integer(1, 3), random.integer(1, 3)},
                    {random.integer(1, 2), random.integer(1, 2)},
                    {random.pick({0, 1, 8}), random.pick({0, 2}), random.pick({0, 8}), 1},
                    groups};
    ASSERT_TRUE(conv_matches(random, conv, "panels", round % kEpilogues, "conv.direct"));
  }
}

TEST(Conv, LargeEnoughToBeBlocked) {
  Random random(3);
  for (const char* form : {"plain", "panels"}) {
    const Ints one{1, 1};
    EXPECT_TRUE(conv_matches(random, {{2, 13, 11, 40}, 70, one, one, one, {0, 0, 0, 0}}, form, 2,
                             "conv.pointwise"));
    EXPECT_TRUE(conv_matches(random, {{1, 9, 9, 24}, 140, one, one, one, {0, 0, 0, 0}, 2}, form, 3,
                             "conv.pointwise"));
    // A stem, several taps to a slice, and several slices to a tap.
    EXPECT_TRUE(conv_matches(random, {{1, 45, 41, 3}, 24, {7, 7}, {2, 2}, one, {3, 3, 3, 3}}, form,
                             2, form == "plain"sv ? "conv.indirect" : "conv.direct"));
    EXPECT_TRUE(
        conv_matches(random, {{1, 5, 6, 130}, 70, {3, 3}, one, one, {1, 1, 1, 1}}, form, 9));
    EXPECT_TRUE(conv_matches(random, {{1, 15, 600}, 20, {3}, {1}, {2}, {2, 2}}, form, 3));
    // Most taps lie in the padding for whole tiles of rows.
    EXPECT_TRUE(conv_matches(random, {{2, 9, 14, 70}, 40, {3, 3}, one, {8, 8}, {8, 8, 8, 8}}, form,
                             2, "conv.indirect"));
    EXPECT_TRUE(conv_matches(random, {{1, 3, 200}, 100, {3}, {1}, {1}, {1, 0}}, form, 1));
    EXPECT_TRUE(conv_matches(random, {{1, 2000, 1}, 18, {700}, {100}, {1}, {350, 350}}, form, 0));
    EXPECT_TRUE(conv_matches(random, {{1, 900, 32}, 1, {7}, {1}, {1}, {3, 3}}, form, 3));
    EXPECT_TRUE(
        conv_matches(random, {{1, 20, 20, 16}, 32, {3, 3}, one, one, {1, 1, 1, 1}, 4}, form, 5));
  }
}

TEST(Conv, LongLines) {
  Random random(6);
  for (int round = 0; round < trials(3 * kEpilogues); ++round) {
    const int64_t taps = 4 + round % 10;
    const int64_t dilation = random.pick({1, 1, 3, 5, 12});
    const int64_t reach = (taps - 1) * dilation;
    const Ints pads{random.pick<int64_t>({0, reach / 2, reach + 2}), random.integer(0, reach)};
    const int64_t lines = random.integer(1, 2);
    const int64_t length =
        std::max(256 / lines, 16 * dilation) + random.integer(0, 50) + reach - pads[0] - pads[1];
    const Conv conv{{lines, length, taps < 6 ? random.pick({32, 37}) : random.pick({16, 21})},
                    random.pick({16, 27, 70}),
                    {taps},
                    {1},
                    {dilation},
                    pads};
    ASSERT_TRUE(conv_matches(random, conv, "panels", round % kEpilogues, "conv.line_winograd"));
  }
  const Conv deep{{1, 260, 270}, 17, {7}, {1}, {2}, {6, 6}};
  EXPECT_TRUE(conv_matches(random, deep, "panels", 1, "conv.line_winograd"));
  Conv rows{{1, 3, 100, 20}, 16, {1, 7}, {1, 1}, {1, 1}, {0, 3, 0, 3}};
  EXPECT_TRUE(conv_matches(random, rows, "panels", 1, "conv.line_winograd"));
  rows.pads[0] = 1;
  EXPECT_TRUE(conv_matches(random, rows, "panels", 1, "conv.direct"));
}

TEST(Conv, LongLinesKeepInfinityWithinItsWindows) {
  Random random(7);
  const Conv conv{{1, 300, 32}, 16, {4}, {1}, {1}, {3, 0}};
  for (const float value : {INFINITY, NAN}) {
    for (const int64_t position : {0, 101, 102, 103, 104, 299}) {
      const std::vector inputs{random.tensor(kFloat, conv.input),
                               random_panels(random, {1}, 128, 16)};
      inputs[0].data<float>()[position * 32 + 5] = value;
      EXPECT_TRUE(
          matches_everywhere(conv.operation("panels"), inputs, conv.pads, "conv.line_winograd"));
    }
  }
}

}  // namespace
}  // namespace oarlock::test
