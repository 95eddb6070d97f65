#include "program/primitives/indexing.h"
#include "program/primitives/ordering.h"
#include "tests/backends/suite/subject.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

testing::AssertionResult agrees(const Operation& op, const std::vector<Tensor>& inputs,
                                const std::vector<int64_t>& dims = {}, double tolerance = 1e-5) {
  return matches_everywhere(op, inputs, dims, {}, tolerance);
}

// Now and then large enough for several threads.
Shape random_shape(Random& random) {
  Shape shape(random.integer(1, 4));
  for (int64_t& size : shape) size = random.integer(1, 5);
  shape[random.integer(0, std::ssize(shape) - 1)] = random.pick({1, 9, 70, 600});
  return shape;
}

int64_t random_axis(Random& random, const Shape& shape) {
  return random.integer(0, std::ssize(shape) - 1);
}

// Few distinct values, so that there are ties, or many.
Tensor random_values(Random& random, DType dtype, const Shape& shape) {
  const Tensor values = random.tensor(dtype, shape);
  return random.with_special_values(values, random.pick({0.0, 0.01, 0.9}));
}

DType random_number_type(Random& random) {
  return random.pick(choices(3, {DType::kFloat32, DType::kInt64, DType::kInt8, DType::kFloat32,
                                 DType::kFloat64, DType::kUInt16, DType::kInt32, DType::kUInt64}));
}

// Dense, strided, or broadcast along the last axis.
Tensor random_indices(Random& random, Shape shape, int64_t axis) {
  const auto size = static_cast<double>(shape[axis]);
  for (int64_t& other : shape) other = random.pick({other, other, other - 1});
  shape[axis] = random.integer(0, 12);
  Tensor indices =
      random.tensor(random.pick({DType::kInt32, DType::kInt64}), shape, -size, size - 1);
  if (random.integer(0, 1) == 0) indices = random.strided(indices);
  if (random.integer(0, 2) == 0) indices.layout.strides.back() = 0;
  return indices;
}

TEST(Selection, GatherElements) {
  Random random(1);
  for (int trial = 0; trial < trials(200); ++trial) {
    const Shape shape = random_shape(random);
    const int64_t axis = random_axis(random, shape);
    const Tensor x =
        random.tensor(trial % 9 == 0 ? DType::kString : random_number_type(random), shape);
    ASSERT_TRUE(agrees(
        {&prim::kGatherElements, {{"axis", axis}}},
        {trial % 2 == 0 ? x : random.strided(x), random_indices(random, shape, axis)}, {}, 0));
  }
}

TEST(Selection, ScatterElements) {
  Random random(2);
  for (int trial = 0; trial < trials(300); ++trial) {
    const Shape shape = random_shape(random);
    const int64_t axis = random_axis(random, shape);
    const std::string reduction = random.pick({"none", "none", "add", "mul", "min", "max"});
    const DType dtype = reduction == "none" ? random_number_type(random)
                                            : random.pick({DType::kFloat32, DType::kInt64});
    const Tensor indices = random_indices(random, shape, axis);
    const Tensor updates = random_values(random, dtype, indices.shape());
    ASSERT_TRUE(agrees({&prim::kScatterElements, {{"axis", axis}, {"reduction", reduction}}},
                       {random_values(random, dtype, shape), indices,
                        trial % 2 == 0 ? updates : random.strided(updates)},
                       {}, 0));
  }
}

TEST(Selection, AnIndexOutOfRangeIsAnInputError) {
  const Tensor x = Random(3).tensor(DType::kFloat32, {3});
  const Tensor indices = Tensor::from_ints(DType::kInt64, {3}, Ints{0, -4, 1});
  const Attributes attributes{{"axis", int64_t{0}}, {"reduction", "none"}};
  const std::string message = "index -4 is out of range for an axis of size 3";
  for (const Subject& subject : subjects()) {
    KernelChecker gather = subject.checker({&prim::kGatherElements, attributes});
    KernelChecker scatter = subject.checker({&prim::kScatterElements, attributes});
    KernelChecker flat = subject.checker({&prim::kFlatIndex});
    EXPECT_ERROR(gather.run({x, indices}, {}, {x.layout}), kInput, message);
    EXPECT_ERROR(scatter.run({x, indices, x}, {}, {x.layout}), kInput, message);
    EXPECT_ERROR(flat.run({indices}, {5, 3, 5}, {Layout::dense(DType::kInt64, {})}), kInput,
                 message);
  }
}

TEST(Selection, FlatIndex) {
  Random random(4);
  for (const DType dtype : {DType::kInt32, DType::kInt64}) {
    EXPECT_TRUE(agrees({&prim::kFlatIndex}, {random.tensor(dtype, {5000, 3}, -4, 3)}, {4, 9, 5}));
    EXPECT_TRUE(agrees({&prim::kFlatIndex}, {random.tensor(dtype, {2, 0})}));
  }
}

TEST(Selection, ArgReduce) {
  Random random(6);
  for (int trial = 0; trial < trials(300); ++trial) {
    const Shape shape = random_shape(random);
    const Attributes attributes{{"axis", random_axis(random, shape)},
                                {"largest", random.integer(0, 1)},
                                {"last", random.integer(0, 1)}};
    ASSERT_TRUE(agrees({&prim::kArgReduce, attributes},
                       {random_values(random, random_number_type(random), shape)}));
  }
}

TEST(Selection, TopK) {
  Random random(7);
  for (int trial = 0; trial < trials(300); ++trial) {
    const Shape shape = random_shape(random);
    const int64_t axis = random_axis(random, shape);
    const int64_t k = std::min(shape[axis], random.pick<int64_t>({0, 1, 2, 5, 40, 600}));
    ASSERT_TRUE(agrees({&prim::kTopK, {{"axis", axis}, {"largest", trial % 2L}}},
                       {random_values(random, random_number_type(random), shape)}, {k}, 0));
  }
}

TEST(Selection, Cumulative) {
  Random random(8);
  for (int trial = 0; trial < trials(300); ++trial) {
    const Shape shape = random_shape(random);
    const Attributes attributes{{"axis", random_axis(random, shape)},
                                {"kind", random.pick({"sum", "prod"})},
                                {"exclusive", random.integer(0, 1)},
                                {"reverse", random.integer(0, 1)}};
    const DType dtype =
        random.pick(choices(2, {DType::kFloat32, DType::kInt64, DType::kFloat64, DType::kInt32}));
    ASSERT_TRUE(agrees({&prim::kCumulative, attributes}, {random.tensor(dtype, shape)}));
  }
}

}  // namespace
}  // namespace oarlock::test
