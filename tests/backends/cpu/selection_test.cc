#include "backends/cpu/cpu.h"
#include "program/primitives/indexing.h"
#include "program/primitives/ordering.h"
#include "program/primitives/random.h"
#include "tests/backends/kernel_harness.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

std::unique_ptr<Kernel> on_cpu(const KernelRequest& request) {
  return cpu::create_kernel(request, cpu::default_isa());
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
  return random.pick({DType::kFloat32, DType::kFloat32, DType::kFloat64, DType::kInt8,
                      DType::kUInt16, DType::kInt32, DType::kInt64, DType::kUInt64});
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

TEST(CpuSelection, GatherElements) {
  Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = random_shape(random);
    const int64_t axis = random_axis(random, shape);
    const Tensor x =
        random.tensor(trial % 9 == 0 ? DType::kString : random_number_type(random), shape);
    ASSERT_TRUE(matches_reference(
        on_cpu, {&prim::kGatherElements, {{"axis", axis}}},
        {trial % 2 == 0 ? x : random.strided(x), random_indices(random, shape, axis)}, {}, 0));
  }
}

TEST(CpuSelection, ScatterElements) {
  Random random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = random_shape(random);
    const int64_t axis = random_axis(random, shape);
    const std::string reduction = random.pick({"none", "none", "add", "mul", "min", "max"});
    const DType dtype = reduction == "none" ? random_number_type(random)
                                            : random.pick({DType::kFloat32, DType::kInt64});
    const Tensor indices = random_indices(random, shape, axis);
    const Tensor updates = random_values(random, dtype, indices.shape());
    ASSERT_TRUE(matches_reference(
        on_cpu, {&prim::kScatterElements, {{"axis", axis}, {"reduction", reduction}}},
        {random_values(random, dtype, shape), indices,
         trial % 2 == 0 ? updates : random.strided(updates)},
        {}, 0));
  }
}

TEST(CpuSelection, AnIndexOutOfRangeIsAnInputError) {
  const Tensor x = Random(3).tensor(DType::kFloat32, {3});
  const Tensor indices = Tensor::from_ints(DType::kInt64, {3}, Ints{0, -4, 1});
  const Attributes attributes{{"axis", int64_t{0}}, {"reduction", "none"}};
  KernelChecker gather(on_cpu, {&prim::kGatherElements, attributes});
  KernelChecker scatter(on_cpu, {&prim::kScatterElements, attributes});
  KernelChecker flat(on_cpu, {&prim::kFlatIndex, {}});
  const std::string message = "index -4 is out of range for an axis of size 3";
  EXPECT_ERROR(gather.run({x, indices}, {}, {x.layout}), kInput, message);
  EXPECT_ERROR(scatter.run({x, indices, x}, {}, {x.layout}), kInput, message);
  EXPECT_ERROR(flat.run({indices}, {5, 3, 5}, {Layout::dense(DType::kInt64, {})}), kInput, message);
}

TEST(CpuSelection, FlatIndex) {
  Random random(4);
  for (const DType dtype : {DType::kInt32, DType::kInt64}) {
    KernelChecker checker(on_cpu, {&prim::kFlatIndex, {}});
    EXPECT_TRUE(checker.matches_reference({random.tensor(dtype, {5000, 3}, -4, 3)}, {4, 9, 5}));
    EXPECT_TRUE(checker.matches_reference({random.tensor(dtype, {2, 0})}));
  }
}

TEST(CpuSelection, CountsAndFindsTrueElements) {
  Random random(5);
  KernelChecker count(on_cpu, {&prim::kCountTrue, {}});
  KernelChecker find(on_cpu, {&prim::kFindTrue, {}});
  for (int trial = 0; trial < 200; ++trial) {
    Tensor mask = Tensor::allocate(DType::kBool, random_shape(random));
    const double chance = random.pick({0.0, 0.02, 0.5, 1.0});
    int64_t total = 0;
    for (int64_t i = 0; i < mask.count(); ++i) {
      mask.data<bool>()[i] = random.real(0, 1) < chance;
      total += mask.data<bool>()[i] ? 1 : 0;
    }
    ASSERT_TRUE(count.matches_reference({mask}));
    ASSERT_TRUE(find.matches_reference({mask}, {random.pick({total, total / 2, total + 20})}));
  }
}

TEST(CpuSelection, ArgReduce) {
  Random random(6);
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = random_shape(random);
    const Attributes attributes{{"axis", random_axis(random, shape)},
                                {"largest", random.integer(0, 1)},
                                {"last", random.integer(0, 1)}};
    ASSERT_TRUE(matches_reference(on_cpu, {&prim::kArgReduce, attributes},
                                  {random_values(random, random_number_type(random), shape)}));
  }
}

TEST(CpuSelection, TopK) {
  Random random(7);
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = random_shape(random);
    const int64_t axis = random_axis(random, shape);
    const int64_t k = std::min(shape[axis], random.pick<int64_t>({0, 1, 2, 5, 40, 600}));
    ASSERT_TRUE(matches_reference(on_cpu, {&prim::kTopK, {{"axis", axis}, {"largest", trial % 2L}}},
                                  {random_values(random, random_number_type(random), shape)}, {k},
                                  0));
  }
}

TEST(CpuSelection, Cumulative) {
  Random random(8);
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape = random_shape(random);
    const Attributes attributes{{"axis", random_axis(random, shape)},
                                {"kind", random.pick({"sum", "prod"})},
                                {"exclusive", random.integer(0, 1)},
                                {"reverse", random.integer(0, 1)}};
    const DType dtype =
        random.pick({DType::kFloat32, DType::kFloat64, DType::kInt32, DType::kInt64});
    ASSERT_TRUE(
        matches_reference(on_cpu, {&prim::kCumulative, attributes}, {random.tensor(dtype, shape)}));
  }
}

TEST(CpuRandom, ASeedGivesOneStreamHoweverItIsDrawn) {
  const Operation op{&prim::kRandom,
                     {{"dtype", as_attribute(DType::kFloat32)}, {"seed", int64_t{7}}}};
  const auto draw = [](KernelChecker& checker, int64_t count, int threads) {
    return checker.run({}, {count}, {Layout::dense(DType::kFloat32, {count})}, threads)[0]
        .to_doubles();
  };
  KernelChecker at_once(on_cpu, op);
  KernelChecker in_parts(on_cpu, op);
  Doubles parts = draw(in_parts, 100, 1);
  for (const double value : draw(in_parts, 29900, 3)) parts.push_back(value);
  EXPECT_TRUE(draw(at_once, 30000, 1) == parts);
}

}  // namespace
}  // namespace oarlock::test
