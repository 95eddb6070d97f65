#include "program/primitives/movement.h"

#include "tests/backends/suite/product_cases.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

using enum DType;

constexpr DType kWidths[] = {kUInt8, kFloat16, kFloat32, kInt64};

testing::AssertionResult same(const Operation& op, const std::vector<Tensor>& inputs,
                              const std::vector<int64_t>& dims = {}) {
  return matches_everywhere(op, inputs, dims, op.primitive->name, 0);
}

Shape random_shape(Random& random, int64_t least_rank) {
  Shape shape;
  for (int64_t rank = random.integer(least_rank, 4); rank > 0; --rank)
    shape.push_back(random.pick({1, 2, 3, 5}));
  if (!shape.empty()) shape[random.integer(0, std::ssize(shape) - 1)] = random.pick({1, 4, 19, 70});
  return shape;
}

TEST(Copy, TransposesEveryWidthAtRaggedSizes) {
  Random random(1);
  for (const DType type : kWidths) {
    for (const int64_t rows : {1, 2, 3, 4, 9, 16, 37, 70}) {
      for (const int64_t columns : {2, 3, 4, 5, 8, 17, 67}) {
        ASSERT_TRUE(same({&prim::kCopy}, {column_major(random.tensor(type, {2, rows, columns}))}));
      }
    }
    ASSERT_TRUE(same({&prim::kCopy}, {column_major(random.tensor(type, {2, 150, 700}))}));
  }
}

TEST(Copy, AnyStridesAndBroadcasts) {
  Random random(2);
  for (int trial = 0; trial < trials(300); ++trial) {
    const Shape shape = trial % 30 == 0 ? Shape{3, 2, 10001} : random_shape(random, 0);
    Tensor x = random.tensor(trial % 7 == 1 ? kString : kWidths[random.integer(0, 3)], shape);
    if (random.integer(0, 3) > 0) x = random.strided(x);
    for (int64_t& stride : x.layout.strides) stride = random.integer(0, 3) == 0 ? 0 : stride;
    ASSERT_TRUE(same({&prim::kCopy}, {x})) << "trial " << trial;
  }
}

TEST(Concat, StridedAndEmptyInputsOnEveryAxis) {
  Random random(3);
  for (int trial = 0; trial < trials(200); ++trial) {
    Shape shape = trial % 20 == 0 ? Shape{5, 3, 4500} : random_shape(random, 1);
    const int64_t axis = random.integer(0, std::ssize(shape) - 1);
    std::vector<Tensor> inputs;
    for (int64_t count = random.integer(1, 4); count > 0; --count) {
      const Tensor x = random.tensor(kWidths[trial / 3 % 4], shape);
      inputs.push_back(random.integer(0, 1) == 0 ? random.strided(x) : x);
      shape[axis] = random.pick({0, 1, 1, 2, 9});
    }
    ASSERT_TRUE(same({&prim::kConcat, {{"axis", axis}}}, inputs)) << "trial " << trial;
  }
}

TEST(Pad, EveryModeWithPadsLongerThanTheAxis) {
  Random random(4);
  for (int trial = 0; trial < trials(200); ++trial) {
    const std::string mode = random.pick({"constant", "reflect", "edge", "wrap"});
    Shape shape = trial % 25 == 0 ? Shape{2, 300, 70} : random_shape(random, 0);
    if (mode == "constant" && !shape.empty() && trial % 5 == 1) shape[0] = 0;
    std::vector<int64_t> pads;
    for (size_t i = 0; i < 2 * shape.size(); ++i)
      pads.push_back(random.pick({0, 0, 0, 1, shape.size() < 3 ? 40 : 4}));
    const DType type = kWidths[random.integer(0, 3)];
    ASSERT_TRUE(same({&prim::kPad, {{"mode", mode}}},
                     {random.tensor(type, shape), random.tensor(type, {})}, pads))
        << "trial " << trial;
  }
}

TEST(Gather, EveryAxisWithNegativeIndices) {
  Random random(5);
  for (int trial = 0; trial < trials(150); ++trial) {
    const Shape shape = trial % 30 == 0 ? Shape{7, 50, 384} : random_shape(random, 1);
    const int64_t axis = random.integer(0, std::ssize(shape) - 1);
    const auto size = static_cast<double>(shape[axis]);
    const Tensor indices = random.tensor(random.pick({kInt32, kInt64}),
                                         random.pick<Shape>({{}, {5}, {2, 13}}), -size, size - 1);
    ASSERT_TRUE(same({&prim::kGather, {{"axis", axis}}},
                     {random.tensor(kWidths[trial % 4], shape), indices}));
  }
}

TEST(Gather, AnIndexOutOfRangeIsAnError) {
  Random random(6);
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MIN, INT64_MAX}) {
    const Tensor indices = Tensor::from_ints(kInt64, {1}, {&index, 1});
    for (const Subject& subject : subjects()) {
      KernelChecker checker = subject.checker({&prim::kGather, {{"axis", int64_t{0}}}});
      EXPECT_ERROR(
          checker.run({random.tensor(kFloat32, {3}), indices}, {}, {Layout::dense(kFloat32, {1})}),
          kInput, fmt::format("index {} is out of range for an axis of size 3", index));
    }
  }
}

TEST(Indices, IotaAndFromDims) {
  EXPECT_TRUE(same({&prim::kIota}, {}, {37}));
  for (const DType type : {kInt64, kInt32, kUInt8, kBool}) {
    EXPECT_TRUE(same({&prim::kFromDims, {{"dtype", as_attribute(type)}, {"shape", Ints{3}}}}, {},
                     {0, -2, 300}));
  }
}

}  // namespace
}  // namespace oarlock::test
