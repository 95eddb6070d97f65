#include "program/primitives/image.h"

#include <cmath>

#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

Operation moments(int64_t groups) {
  return {&prim::kGroupMoments, {{"groups", groups}, {"epsilon", 1e-5}}};
}

TEST(CpuGroupMoments, AnyGroups) {
  Random random(1);
  for (int round = 0; round < 40; ++round) {
    const int64_t groups = random.pick({1, 2, 8, 35});
    Shape shape{random.integer(1, 3), random.pick({0, 1, 9, 128, 300})};
    if (round % 2 == 0) shape.push_back(random.integer(1, 4));
    shape.push_back(groups * random.pick({1, 3, 4}));
    ASSERT_TRUE(matches_everywhere(moments(groups), {random.tensor(kFloat, shape, 0, 2)}, {},
                                   "group_moments"));
  }
}

TEST(CpuGroupMoments, FarFromZeroHugeAndNotFinite) {
  Random random(2);
  const Shape shape{2, 333, 12};
  for (const Tensor& x :
       {random.tensor(kFloat, shape, 9999, 10001), random.tensor(kFloat, shape, 1e25, 3e25),
        random.with_special_values(random.tensor(kFloat, shape), 0.001)}) {
    EXPECT_TRUE(matches_everywhere(moments(4), {x}));
  }
}

// max(x * a + b, 0), whose operands are broadcast along any axes.
void add_prologue(Random& random, const Shape& image, Operation& op, std::vector<Tensor>& inputs) {
  using enum ScalarOp;
  ScalarProgram p;
  const int32_t scaled = p.apply(kMul, {p.input(0, kFloat), p.input(1, kFloat)});
  p.finish(p.apply(kMax, {p.apply(kAdd, {scaled, p.input(2, kFloat)}), p.constant(kFloat, 0)}));
  op.attributes.set("prologue", p);
  op.attributes.set("operands", int64_t{2});
  for (int i = 0; i < 2; ++i) {
    Shape shape(std::span<const int64_t>(image).last(random.integer(0, std::ssize(image))));
    for (int64_t& size : shape) size = random.pick<int64_t>({size, 1});
    inputs.push_back(random.tensor(kFloat, shape));
  }
}

testing::AssertionResult assembled_matches(Random& random, Shape shape, const Ints& parts,
                                           int64_t outputs, bool has_prologue, int epilogue) {
  Operation op{&prim::kAssembledConv,
               {{"parts", std::ssize(parts)}, {"operands", int64_t{0}}, {"channels", outputs}}};
  std::vector<Tensor> inputs(1);
  int64_t channels = 0;
  shape.push_back(0);
  for (const int64_t part : parts) {
    channels += shape.back() = part;
    inputs.push_back(random.tensor(kFloat, shape));
  }
  inputs[0] = random_panels(random, {}, channels, outputs);
  shape.back() = channels;
  if (has_prologue) add_prologue(random, shape, op, inputs);
  shape.back() = outputs;
  std::vector<Tensor> plain(2);
  add_epilogue(epilogue, shape, random, op, plain);
  inputs.insert(inputs.end(), plain.begin() + 2, plain.end());
  for (Tensor& input : std::span(inputs).subspan(1)) {
    if (random.integer(0, 2) == 0) input = random.strided(input);
  }
  return matches_everywhere(op, inputs, {}, "conv.assembled");
}

TEST(CpuAssembledConv, AnyPartsAndOperands) {
  Random random(3);
  for (int round = 0; round < 9 * kEpilogues; ++round) {
    Shape shape{random.integer(1, 3), random.integer(1, 9)};
    if (round % 4 > 0) shape.push_back(random.integer(1, 12));
    Ints parts{random.pick({1, 16, 29})};
    while (random.integer(0, 2) > 0) parts.push_back(random.pick({0, 1, 8, 32}));
    ASSERT_TRUE(assembled_matches(random, shape, parts, random.pick({1, 3, 16, 24, 70}),
                                  round % 3 > 0, round % kEpilogues));
  }
}

TEST(CpuAssembledConv, ManyBlocksAndSlices) {
  Random random(4);
  for (const bool has_prologue : {false, true}) {
    EXPECT_TRUE(assembled_matches(random, {2, 17, 19}, {40, 24}, 40, has_prologue, 2));
    EXPECT_TRUE(assembled_matches(random, {1, 3, 5}, {100}, 300, has_prologue, 3));
    EXPECT_TRUE(assembled_matches(random, {1, 5, 5}, {300, 500, 7, 400}, 50, has_prologue, 9));
    EXPECT_TRUE(assembled_matches(random, {1, 20}, {700}, 3, has_prologue, 4));
  }
}

}  // namespace
}  // namespace oarlock::test
