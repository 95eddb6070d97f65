#include "backends/cpu/cpu.h"

#include <cstdlib>

#include "program/primitives/indexing.h"
#include "program/primitives/random.h"
#include "tests/backends/kernel_harness.h"

namespace oarlock::test {
namespace {

constexpr const char* kVariable = "OARLOCK_CPU_ISA";

class CpuIsa : public testing::Test {
 protected:
  void TearDown() override { setenv(kVariable, before_.c_str(), 1); }

 private:
  std::string before_ = std::getenv(kVariable) ? std::getenv(kVariable) : "";
};

TEST_F(CpuIsa, TheEnvironmentChoosesAmongThoseAvailable) {
  unsetenv(kVariable);
  EXPECT_EQ(cpu::default_isa(), cpu::available_isas().front());
  EXPECT_EQ(cpu::available_isas().back(), cpu::Isa::kBaseline);
  for (const cpu::Isa isa : cpu::available_isas()) {
    setenv(kVariable, std::string(name_of(isa)).c_str(), 1);
    EXPECT_EQ(cpu::default_isa(), isa);
  }
}

TEST_F(CpuIsa, AnUnknownNameIsAnErrorThatListsTheChoices) {
  setenv(kVariable, "mmx", 1);
  try {
    cpu::default_isa();
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kDevice);
    EXPECT_NE(std::string_view(error.what()).find("baseline"), std::string_view::npos);
  }
}

TEST(CpuMatMul, MeasuresAPeak) { EXPECT_GT(cpu::fma_peak_gflops(2, cpu::default_isa()), 0); }

std::unique_ptr<Kernel> on_cpu(const KernelRequest& request) {
  return cpu::create_kernel(request, cpu::default_isa());
}

TEST(CpuSelection, CountsAndFindsTrueElements) {
  Random random(5);
  KernelChecker count(on_cpu, {&prim::kCountTrue, {}});
  KernelChecker find(on_cpu, {&prim::kFindTrue, {}});
  for (int trial = 0; trial < 200; ++trial) {
    Shape shape(random.integer(1, 4));
    for (int64_t& size : shape) size = random.integer(1, 5);
    shape[random.integer(0, std::ssize(shape) - 1)] = random.pick({1, 9, 70, 600});
    Tensor mask = Tensor::allocate(DType::kBool, shape);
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
