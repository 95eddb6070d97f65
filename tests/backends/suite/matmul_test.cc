#include "program/primitives/math.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

enum class Form { kPacked, kDense, kTransposed, kStrided };
constexpr Form kForms[] = {Form::kPacked, Form::kDense, Form::kTransposed, Form::kStrided};

Tensor in_form(const Tensor& tensor, Form form, Random& random) {
  if (form == Form::kTransposed) return column_major(tensor);
  return form == Form::kStrided ? random.strided(tensor) : tensor;
}

testing::AssertionResult product_matches(Random& random, int64_t m, int64_t k, int64_t n,
                                         Form right, int epilogue, Form left = Form::kDense) {
  Operation op{&prim::kMatMul};
  std::vector inputs{in_form(random.tensor(kFloat, {m, k}), left, random)};
  if (right == Form::kPacked) {
    op.attributes.set("packed_columns", n);
    inputs.push_back(random_panels(random, {}, k, n));
  } else {
    inputs.push_back(in_form(random.tensor(kFloat, {k, n}), right, random));
  }
  add_epilogue(epilogue, {m, n}, random, op, inputs);
  return matches_everywhere(op, inputs);
}

TEST(MatMul, EveryShapeOfTile) {
  Random random(1);
  for (int64_t m = 1; m <= 13; m += effort() == Effort::kEmulated ? 13 : 1) {
    for (const int64_t n : {1, 7, 16, 24, 32, 41, 48, 64, 79, 112, 131}) {
      for (const Form form : kForms) {
        ASSERT_TRUE(product_matches(random, m, random.integer(1, 37), n, form, 2));
      }
    }
  }
}

TEST(MatMul, TallTilesAndDeepSlices) {
  Random random(7);
  for (const int64_t m : {7, 8, 13, 16, 31}) {
    for (const int64_t n : {48, 193, 224, 235}) {
      ASSERT_TRUE(product_matches(random, m, random.pick({12, 35, 64}), n, Form::kPacked,
                                  random.pick({2, 3, 9})));
    }
    if (effort() == Effort::kEmulated) return;
  }
  EXPECT_TRUE(product_matches(random, 31, 830, 200, Form::kPacked, 9));
  EXPECT_TRUE(product_matches(random, 24, 1700, 96, Form::kPacked, 3));
}

TEST(MatMul, EveryEpilogueOnEveryPath) {
  Random random(2);
  for (int epilogue = 0; epilogue < (effort() == Effort::kFull ? kEpilogues : 3); ++epilogue) {
    for (const Form form : kForms) {
      for (const int64_t m : {1, 3, 9, 70}) {
        ASSERT_TRUE(product_matches(random, m, 19, 83, form, epilogue));
      }
      ASSERT_TRUE(product_matches(random, 14, 0, 21, form, epilogue));
      ASSERT_TRUE(product_matches(random, 14, 35, 1, form, epilogue));
      ASSERT_TRUE(product_matches(random, 14, 5, 1, form, epilogue));
    }
  }
}

TEST(MatMul, BlocksEachAxis) {
  Random random(3);
  for (const Form form : kForms) {
    for (const Form left : {Form::kDense, Form::kTransposed, Form::kStrided}) {
      EXPECT_TRUE(product_matches(random, 1, 1100, 300, form, 3, left));
      EXPECT_TRUE(product_matches(random, 4, 70, 1111, form, 2, left));
      EXPECT_TRUE(product_matches(random, 11, 530, 150, form, 9, left));
      EXPECT_TRUE(product_matches(random, 20, 1030, 70, form, 4, left));
      EXPECT_TRUE(product_matches(random, 75, 601, 3, form, 9, left));
      EXPECT_TRUE(product_matches(random, 499, 21, 90, form, 3, left));
    }
  }
}

TEST(MatMul, BroadcastsBatches) {
  Random random(4);
  for (int round = 0; round < trials(200); ++round) {
    Shape a, b, output;
    for (int64_t axis = random.integer(1, 3); axis > 0; --axis) {
      const int64_t size = random.integer(1, 3);
      a.push_back(random.pick<int64_t>({size, size, 1}));
      if (!b.empty() || random.integer(0, 1)) b.push_back(random.pick<int64_t>({size, 1}));
      output.push_back(std::max(a.back(), b.empty() ? 1 : b.back()));
    }
    const int64_t m = random.pick({1, 2, 7}), k = random.pick({0, 1, 9}), n = random.pick({1, 20});
    const bool packed = b.empty() && random.integer(0, 1);
    for (const int64_t size : {m, k}) a.push_back(size);
    for (const int64_t size : {k, n}) b.push_back(size);
    for (const int64_t size : {m, n}) output.push_back(size);
    const auto operand = [&](const Shape& shape) {
      return in_form(random.tensor(kFloat, shape), kForms[random.integer(0, 3)], random);
    };
    Operation op{&prim::kMatMul};
    if (packed) op.attributes.set("packed_columns", n);
    std::vector inputs{operand(a), packed ? random_panels(random, {}, k, n) : operand(b)};
    add_epilogue(random.pick({0, 2, 5, 5, 7}), output, random, op, inputs);
    ASSERT_TRUE(matches_everywhere(op, inputs));
  }
}

TEST(MatMul, BoundsKeepNan) {
  Random random(5);
  Operation op{&prim::kMatMul};
  std::vector inputs{random.with_special_values(random.tensor(kFloat, {30, 6})),
                     random.with_special_values(random.tensor(kFloat, {6, 75}))};
  add_epilogue(2, {30, 75}, random, op, inputs);
  EXPECT_TRUE(matches_everywhere(op, inputs));
}

TEST(MatMul, OneKernelServesChangingShapes) {
  Random random(6);
  Operation op{&prim::kMatMul};
  std::vector<Tensor> unused(2);
  add_epilogue(1, {1}, random, op, unused);
  for (const Subject& subject : subjects()) {
    KernelChecker checker = subject.checker(op);
    for (const Shape& addend :
         {Shape{40}, Shape{2, 9, 1}, Shape{9, 40}, Shape{2, 9, 40}, Shape{}}) {
      const int64_t k = random.integer(1, 50);
      EXPECT_TRUE(checker.matches_reference({random.tensor(kFloat, {2, 9, k}),
                                             random.tensor(kFloat, {k, 40}),
                                             random.tensor(kFloat, addend)}));
    }
  }
}

}  // namespace
}  // namespace oarlock::test
