#include "base/math.h"
#include "program/primitives/quantized.h"
#include "tests/backends/suite/subject.h"

namespace oarlock::test {
namespace {

TEST(ByteMatMul, MatchesTheReferenceAtEveryEdge) {
  for (const Subject& subject : subjects()) {
    Random random(1);
    KernelChecker checker = subject.checker({&prim::kByteMatMul});
    for (int trial = 0; trial < trials(120); ++trial) {
      const int64_t rows = trial % 10 == 0 ? 101 : random.integer(1, 14);
      const int64_t columns = random.integer(1, 150);
      const int64_t groups = random.pick({0, 1, 2, 17});
      const Tensor a =
          random.tensor(DType::kUInt8, {random.pick({1, 2}), 1, rows, 4 * groups}, 0, 255);
      const Tensor b = random.tensor(
          DType::kInt8, {random.pick({1, 3}), ceil_div(columns, 16), groups, 16, 4}, -128, 127);
      ASSERT_TRUE(checker.matches_reference({a, b}, {columns}));
    }
  }
}

TEST(ByteMatMul, ExtremeValuesDoNotSaturate) {
  Random random(2);
  const Tensor a = random.tensor(DType::kUInt8, {1, 400}, 255, 255);
  const Tensor b = random.tensor(DType::kInt8, {1, 100, 16, 4}, -128, -128);
  for (const Subject& subject : subjects()) {
    const Tensor y = subject.checker({&prim::kByteMatMul})
                         .run({a, b}, {1}, {Layout::dense(DType::kInt32, {1, 1})})[0];
    EXPECT_EQ(y.to_ints()[0], 255 * -128 * 400);
  }
}

}  // namespace
}  // namespace oarlock::test
