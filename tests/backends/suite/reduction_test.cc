// Reduce, Softmax, Norm, Pool, OverlapAdd and Resample.
#include <cmath>

#include "program/primitives/math.h"
#include "program/primitives/sampling.h"
#include "program/primitives/window.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

using enum DType;

testing::AssertionResult close(const Operation& op, const std::vector<Tensor>& inputs,
                               const std::vector<int64_t>& dims = {}, double tolerance = 2e-6) {
  return matches_everywhere(op, inputs, dims, {}, tolerance) << " for " << to_string(op.attributes);
}

Operation reduce(const std::string& kind, const Ints& axes) {
  return {&prim::kReduce, {{"kind", kind}, {"axes", axes}}};
}
Operation softmax(int64_t logarithm) {
  return {&prim::kSoftmax, {{"axis", int64_t{1}}, {"log", logarithm}}};
}
Operation norm(int64_t center, double epsilon = 1e-5) {
  return {&prim::kNorm, {{"axis", int64_t{1}}, {"epsilon", epsilon}, {"center", center}}};
}

TEST(Reduce, EveryKindOverAnyAxes) {
  Random random(1);
  for (int trial = 0; trial < trials(400); ++trial) {
    const DType type = random.pick(
        choices(7, {kFloat32, kFloat32, kFloat32, kFloat32, kInt32, kInt64, kBool, kFloat64}));
    std::string kind = type == kBool ? random.pick({"min", "max"})
                                     : random.pick({"sum", "mean", "prod", "min", "max"});
    if (kind == "mean" && !is_float(type)) kind = "sum";
    Shape shape;
    Ints axes;
    for (int64_t axis = 0, rank = random.integer(1, 5); axis < rank; ++axis) {
      shape.push_back(trial % 10 == 0 ? random.integer(0, 2) : random.integer(1, 3));
      if (random.integer(0, 1) == 0) axes.push_back(axis);
    }
    shape[random.integer(0, std::ssize(shape) - 1)] = random.pick({1, 7, 16, 83, 300});
    Tensor x = is_float(type) ? random.tensor(type, shape, 0.9, 1.1) : random.tensor(type, shape);
    if (trial % 3 == 0) x = random.with_special_values(x, 0.01);
    ASSERT_TRUE(close(reduce(kind, axes), {x}, {}, kind == "min" || kind == "max" ? 0 : 2e-6))
        << "trial " << trial;
  }
}

TEST(Reduce, LongSumsDoNotDrift) {
  const Tensor x = Tensor::from_doubles(kFloat32, {150001, 3}, std::vector(450003, 0.1));
  EXPECT_TRUE(close(reduce("sum", {0}), {x}, {}, 4e-6));
  EXPECT_TRUE(close(reduce("mean", {0, 1}), {x}, {}, 4e-6));
}

std::vector<Shape> line_shapes() {
  std::vector<Shape> shapes{{1, 50001, 1}, {200, 384, 1}, {2, 700, 130}, {3, 700, 1}, {5001, 3, 1}};
  for (const int64_t length : {1, 2, 7, 16, 33, 64, 131}) {
    for (const int64_t inner : {1, 3, 16, 85})
      shapes.push_back({inner == 1 ? 11 : 2, length, inner});
  }
  return shapes;
}

TEST(Softmax, LastAndInnerAxes) {
  Random random(2);
  for (const Shape& shape : line_shapes()) {
    for (const int64_t logarithm : {0, 1}) {
      const double middle = random.pick({0, 1000, -1000});
      const Tensor x = random.tensor(kFloat32, shape, middle - 8, middle + 8);
      ASSERT_TRUE(close(softmax(logarithm), {x}));
      if (x.count() < 30000) {
        ASSERT_TRUE(close(softmax(logarithm), {random.with_special_values(x, 0.02)}));
      }
    }
  }
}

TEST(Softmax, MaskedRows) {
  const std::vector<double> x{-INFINITY, -INFINITY, -INFINITY, 1,    -INFINITY,
                              -3e38,     -3e38,     -3e38,     -3e38};
  for (const Shape& shape : {Shape{3, 3, 1}, Shape{1, 3, 3}}) {
    EXPECT_TRUE(close(softmax(0), {Tensor::from_doubles(kFloat32, shape, x)}));
  }
}

TEST(Norm, LastAndInnerAxesFarFromZero) {
  Random random(3);
  for (const Shape& shape : line_shapes()) {
    for (const int64_t center : {0, 1}) {
      const double middle = random.pick({0, 10000});
      std::vector inputs{random.tensor(kFloat32, shape, middle - 1, middle + 1)};
      for (int64_t extra = random.integer(0, 2); extra > 0; --extra)
        inputs.push_back(random.tensor(kFloat32, {shape[1]}));
      ASSERT_TRUE(close(norm(center), inputs));
      inputs[0] = random.with_special_values(inputs[0], 0.02);
      if (inputs[0].count() < 30000) {
        ASSERT_TRUE(close(norm(center), inputs));
      }
    }
  }
}

TEST(Norm, ValuesWhoseSquaresDoNotFit) {
  Random random(4);
  for (const Shape& shape : {Shape{3, 50, 1}, Shape{1, 200, 19}}) {
    for (const double scale : {1e-25, 1e25}) {
      for (const int64_t center : {0, 1})
        EXPECT_TRUE(close(norm(center, 0), {random.tensor(kFloat32, shape, -scale, scale)}));
    }
    EXPECT_TRUE(close(norm(1), {random.tensor(kFloat32, shape, 1234.567, 1234.567)}, {}, 0));
  }
}

// Random windows over `rank` spatial axes.
Attributes random_window(Random& random, int64_t rank) {
  Attributes attributes;
  for (const char* name : {"kernel", "strides", "dilations"}) {
    Ints values;
    for (int64_t i = 0; i < rank; ++i)
      values.push_back(name[0] == 'd' ? random.pick({1, 1, 2}) : random.integer(1, 4));
    attributes.set(name, values);
  }
  return attributes;
}

TEST(Pool, RandomWindowsOfEveryRank) {
  Random random(5);
  for (int trial = 0; trial < trials(300); ++trial) {
    const int64_t rank = random.integer(1, 3);
    Operation op{&prim::kPool, random_window(random, rank)};
    op.attributes.set("kind", std::string(random.pick({"max", "mean", "sum"})));
    op.attributes.set("count_padding", random.integer(0, 1));
    Shape shape{2};
    std::vector<int64_t> dims(3 * rank);
    for (int64_t i = 0; i < rank; ++i) {
      shape.push_back(random.integer(1, 30 / (rank * rank) + 2));
      dims[i] = random.integer(0, 2);
      dims[rank + i] = random.integer(0, 2);
      const int64_t reach =
          (op.attributes.ints("kernel")[i] - 1) * op.attributes.ints("dilations")[i] + 1;
      const int64_t room = std::max<int64_t>(shape.back() + dims[i] + dims[rank + i] - reach, 0);
      dims[2 * rank + i] = room / op.attributes.ints("strides")[i] + random.integer(1, 2);
    }
    shape.push_back(random.pick({1, 3, 16, 21, 85}));
    const DType type = op.attributes.text("kind") == "max"
                           ? random.pick({kFloat32, kFloat32, kInt8, kUInt8})
                           : kFloat32;
    ASSERT_TRUE(close(op, {random.with_special_values(random.tensor(type, shape), 0.01)}, dims))
        << "trial " << trial;
  }
}

TEST(Pool, AnImageOfNothingButPadding) {
  Random random(8);
  const Operation op{&prim::kPool,
                     {{"kind", "max"},
                      {"kernel", Ints{1, 20, 1}},
                      {"strides", Ints{1, 1, 1}},
                      {"dilations", Ints{1, 1, 1}}}};
  EXPECT_TRUE(close(op, {random.tensor(kFloat32, {1, 0, 20, 2, 3})}, {1, 0, 0, 0, 0, 0, 1, 1, 2}));
}

TEST(Pool, GlobalAndThreaded) {
  Random random(6);
  for (const std::string kind : {"max", "mean"}) {
    const auto pool = [&](const Ints& kernel, const Ints& strides) {
      return Operation{
          &prim::kPool,
          {{"kind", kind}, {"kernel", kernel}, {"strides", strides}, {"dilations", Ints{1, 1}}}};
    };
    const Tensor x = random.tensor(kFloat32, {2, 31, 29, 70}, 0, 1);
    EXPECT_TRUE(
        matches_everywhere(pool({31, 29}, {1, 1}), {x}, {0, 0, 0, 0, 1, 1}, "pool.global", 2e-6));
    EXPECT_TRUE(close(pool({3, 3}, {2, 2}), {x}, {1, 1, 1, 1, 16, 15}));
  }
}

TEST(OverlapAdd, RandomWindowsOfEveryRank) {
  Random random(7);
  for (int trial = 0; trial < trials(150); ++trial) {
    const int64_t rank = trial % 25 == 0 ? 1 : random.integer(1, 3);
    const Operation op{&prim::kOverlapAdd, random_window(random, rank)};
    Shape shape{2};
    std::vector<int64_t> dims(2 * rank);
    for (int64_t i = 0; i < rank; ++i) {
      shape.push_back(trial % 25 == 0 ? 500 : random.integer(1, 9 - 2 * rank));
      dims[i] = random.integer(-2, 2);
      dims[rank + i] = shape.back() * op.attributes.ints("strides")[i] + random.integer(0, 3);
    }
    shape.push_back(product(op.attributes.ints("kernel")));
    shape.push_back(trial % 25 == 0 ? 35 : random.pick({1, 3, 16, 21}));
    ASSERT_TRUE(close(op, {random.tensor(kFloat32, shape)}, dims)) << "trial " << trial;
  }
}

TEST(Resample, ClampsIndicesAndSkipsZeroWeights) {
  Random random(7);
  for (int round = 0; round < trials(60); ++round) {
    const int64_t length = random.integer(1, 40);
    const int64_t positions = random.integer(1, 90);
    const Shape shape{random.integer(1, 9), length, random.pick({1, 1, 3, 16, 37})};
    const Tensor first = random.tensor(kInt32, {positions}, -6, static_cast<double>(length));
    const Tensor weights = Tensor::from_ints(kFloat32, {3, positions},
                                             random.tensor(kInt8, {3, positions}, -2, 2).to_ints());
    EXPECT_TRUE(close({&prim::kResample, {{"axis", int64_t{1}}}},
                      {random.with_special_values(random.tensor(kFloat32, shape)),
                       random.with_special_values(first), weights}));
  }
}

}  // namespace
}  // namespace oarlock::test
