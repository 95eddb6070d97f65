#include <cmath>

#include "program/primitives/math.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

struct Sizes {
  int64_t batch, heads, groups, queries, keys, depth, width;
};

std::vector<Tensor> random_inputs(Random& random, const Sizes& s) {
  return {random.tensor(kFloat, {s.batch, s.heads, s.queries, s.depth}, -2, 2),
          random.tensor(kFloat, {s.batch, s.groups, s.keys, s.depth}, -2, 2),
          random.tensor(kFloat, {s.batch, s.groups, s.keys, s.width})};
}

Operation attention(double scale, bool zero_nan_rows = false) {
  return {&prim::kAttention, {{"scale", scale}, {"zero_nan_rows", int64_t{zero_nan_rows}}}};
}

Tensor flags(Random& random, const Shape& shape) {
  Tensor tensor = random.tensor(kFloat, shape);
  for (float& x : std::span(tensor.data<float>(), tensor.count())) x = x > 0 ? 1 : 0;
  return tensor;
}

TEST(Attention, AnyLayout) {
  Random random(1);
  for (int round = 0; round < trials(200); ++round) {
    const int64_t groups = random.integer(1, 2);
    const Sizes s{random.integer(1, 2),
                  groups * random.integer(1, 3),
                  groups,
                  random.pick({1, 1, 2, 5, 19, 23}),
                  random.pick({0, 1, 9, 32, 53}),
                  random.pick({0, 1, 8, 21, 32}),
                  random.pick({1, 16, 27})};
    std::vector<Tensor> inputs = random_inputs(random, s);
    for (int masks = 0; masks < round % 3; ++masks) {
      const Shape full{s.batch, s.heads, s.queries, s.keys};
      Shape mask(std::span<const int64_t>(full).last(random.integer(0, 4)));
      for (int64_t& size : mask) size = random.pick<int64_t>({size, size, 1});
      inputs.push_back(masks == 0 ? random.tensor(kFloat, mask, -3, 3) : flags(random, mask));
    }
    for (Tensor& input : inputs) {
      const int64_t form = random.integer(0, 3);
      if (form == 0) input = random.strided(input);
      if (form == 1 && input.rank() >= 2) input = column_major(input);
    }
    ASSERT_TRUE(matches_everywhere(attention(random.pick({0.3, -0.2})), inputs));
  }
}

TEST(Attention, ManyBlocks) {
  Random random(2);
  EXPECT_TRUE(matches_everywhere(attention(0.2), random_inputs(random, {1, 2, 1, 7, 700, 64, 70}),
                                 {}, "attention"));
  EXPECT_TRUE(matches_everywhere(attention(0.5), random_inputs(random, {1, 3, 1, 150, 70, 8, 8}),
                                 {}, "attention"));
  EXPECT_TRUE(matches_everywhere(attention(0.2), random_inputs(random, {2, 3, 3, 1, 1100, 64, 40}),
                                 {}, "attention.decode"));
  EXPECT_TRUE(
      matches_everywhere(attention(0.1), random_inputs(random, {1, 5, 1, 1, 150, 600, 300})));
}

TEST(Attention, StepsWithEveryLengthOfHistory) {
  Random random(4);
  for (int round = 0; round < trials(100); ++round) {
    const int64_t groups = random.integer(1, 4);
    const Sizes s{
        random.integer(1, 2), groups * random.integer(1, 4),          groups,
        random.integer(1, 2), round % 10 == 9 ? 2100 : 2 + 3 * round, random.pick({20, 64}),
        random.pick({7, 64})};
    std::vector<Tensor> inputs = random_inputs(random, s);
    if (round % 2 == 0)
      inputs.push_back(random.tensor(kFloat, {s.heads, s.queries, s.keys}, -9, 9));
    ASSERT_TRUE(matches_everywhere(attention(0.2), inputs, {}, "attention.decode"));
  }
}

TEST(Attention, KeysThatLieAPageApart) {
  Random random(8);
  EXPECT_TRUE(matches_everywhere(attention(0.03), random_inputs(random, {1, 1, 1, 9, 7, 1024, 4})));
}

TEST(Attention, MasksRepeatAlongTheBatch) {
  Random random(5);
  Operation op = attention(0.3);
  op.attributes.set("repeat_masks", int64_t{1});
  for (const int64_t queries : {1, 11}) {
    std::vector<Tensor> inputs = random_inputs(random, {6, 2, 2, queries, 11, 8, 8});
    inputs.push_back(random.tensor(kFloat, {3, 1, queries, 11}, -3, 3));
    inputs.push_back(flags(random, {2, 2, 1, 11}));
    EXPECT_TRUE(matches_everywhere(op, inputs));
  }
}

TEST(Attention, CausalMasksHideOnlyWhatAddingThemWould) {
  const int64_t tokens = effort() == Effort::kEmulated ? 30 : 300;
  Random random(6);
  for (const float hidden : {-INFINITY, std::numeric_limits<float>::lowest(), -1e4F}) {
    // Nothing, and then a last key or value that shows through the mask.
    for (const auto& [input, value] :
         {std::pair(1, 0.0F), {1, 1e6F}, {1, NAN}, {2, NAN}, {2, INFINITY}}) {
      std::vector<Tensor> inputs = random_inputs(random, {1, 1, 1, tokens, tokens, 4, 4});
      inputs[input].data<float>()[4 * tokens - 1] = value;
      inputs.push_back(random.tensor(kFloat, {tokens, tokens}));
      for (int64_t query = 0; query < tokens; ++query) {
        float* row = inputs[3].data<float>() + query * tokens;
        std::fill(row + query + 1, row + tokens, hidden);
      }
      EXPECT_TRUE(matches_everywhere(attention(0.5), inputs)) << hidden << " " << value;
    }
  }
}

TEST(Attention, AKeyThatIsNotVisibleMayBeNan) {
  Random random(7);
  for (const int64_t queries : {2, 20}) {
    std::vector<Tensor> inputs = random_inputs(random, {1, 1, 1, queries, 3, 4, 4});
    inputs[1].data<float>()[5] = NAN;
    inputs.push_back(Tensor::from_doubles(kFloat, {3}, Doubles{0, -1, 0}));
    inputs.push_back(Tensor::from_doubles(kFloat, {3}, Doubles{1, 0, 1}));
    EXPECT_TRUE(matches_everywhere(attention(0.5), inputs));
  }
}

TEST(Attention, RowsThatAreNotFinite) {
  constexpr int64_t kKeys = 1100;
  struct Span {
    int64_t begin, end;
    float value;
  };
  const float lowest = std::numeric_limits<float>::lowest();
  const std::vector<Span> spans{{0, kKeys, -INFINITY}, {0, 1050, -INFINITY}, {3, kKeys, -INFINITY},
                                {5, 6, NAN},           {1099, kKeys, NAN},   {600, 601, INFINITY},
                                {0, 1, INFINITY},      {0, kKeys, lowest},   {0, 700, lowest},
                                {0, kKeys, -INFINITY}};
  Random random(3);
  const auto check = [&](std::span<const Span> rows, bool finite_values) {
    std::vector<Tensor> inputs = random_inputs(random, {1, 1, 1, std::ssize(rows), kKeys, 8, 20});
    if (!finite_values) inputs[2].data<float>()[20 * 900 + 3] = NAN;
    inputs.push_back(random.tensor(kFloat, {std::ssize(rows), kKeys}));
    float* mask = inputs[3].data<float>();
    for (const Span& row : rows) {
      std::fill(mask + row.begin, mask + row.end, row.value);
      mask += kKeys;
    }
    for (const bool zero_nan_rows : {false, true}) {
      EXPECT_TRUE(matches_everywhere(attention(0.4, zero_nan_rows), inputs));
    }
  };
  for (const bool finite_values : {true, false}) {
    check(spans, finite_values);
    for (const Span& span : spans) check({&span, 1}, finite_values);
  }
}

}  // namespace
}  // namespace oarlock::test
