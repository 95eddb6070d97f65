#include "backends/cpu/cpu.h"

#include <cstdlib>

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

}  // namespace
}  // namespace oarlock::test
