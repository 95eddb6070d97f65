#include "backends/cpu/cpu.h"
#include "program/primitives/math.h"
#include "tests/backends/kernel_harness.h"

namespace oarlock::cpu {
namespace {

float times(float a, float b) {
  const volatile float opaque = a;
  return opaque * b;
}

TEST(CpuDenormals, CountAsZeroInProductsAndTheModeComesBack) {
  const Tensor tiny = Tensor::from_doubles(DType::kFloat32, {1, 2}, Doubles{1e-40, 1e-20});
  const Tensor factors =
      Tensor::from_doubles(DType::kFloat32, {2, 3}, Doubles{1e30, 0, 0, 0, 1e-20, 2});
  for (const Isa isa : available_isas()) {
    test::KernelChecker product(
        [&](const KernelRequest& request) { return create_kernel(request, isa); },
        {&prim::kMatMul, {}});
    const Tensor result =
        product.run({tiny, factors}, {}, {Layout::dense(DType::kFloat32, {1, 3})})[0];

    EXPECT_EQ(result.to_doubles(), (Doubles{0, 0, 2 * 1e-20F}));
    EXPECT_GT(times(1e-20F, 1e-20F), 0);
    EXPECT_GT(times(1e-40F, 1e30F), 0);
  }
}

}  // namespace
}  // namespace oarlock::cpu
