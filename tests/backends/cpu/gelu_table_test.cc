#include "backends/cpu/gemm/gelu_table.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/backends/kernel_harness.h"

namespace oarlock::cpu::gemm {
namespace {

InPlaceLoop loop_for(ScalarOp op, int input = 0) {
  ScalarProgram program;
  program.finish(program.apply(op, {program.input(input, DType::kFloat32)}));
  return gelu_from_table(program, Isa::kAvx512);
}

double exact(ScalarOp op, double x) {
  if (op == ScalarOp::kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST(CpuGeluTable, IsAsExactAsTheFormulaInFloat32) {
  if (std::ranges::count(available_isas(), Isa::kAvx512) == 0) GTEST_SKIP() << "needs AVX-512";
  std::vector<float> x{NAN, INFINITY, -INFINITY, 0, 1e-30F, -1e-30F, 3e38F, -3e38F};
  for (int i = -40000; i <= 40000; ++i) x.push_back(static_cast<float>(i) / 4096);
  for (const ScalarOp op : {ScalarOp::kGelu, ScalarOp::kGeluTanh}) {
    std::vector<float> y = x;
    loop_for(op)(y.data(), 1, std::ssize(y), 0);
    EXPECT_TRUE(std::isnan(y[0]) && y[1] == INFINITY && std::isnan(y[2]));
    for (size_t i = 3; i < x.size(); ++i)
      ASSERT_NEAR(y[i], exact(op, x[i]), 2e-7 * std::abs(x[i])) << x[i];
  }
}

TEST(CpuGeluTable, TakesNoOtherProgram) {
  EXPECT_EQ(loop_for(ScalarOp::kSilu), nullptr);
  EXPECT_EQ(loop_for(ScalarOp::kGelu, 1), nullptr);
}

}  // namespace
}  // namespace oarlock::cpu::gemm
