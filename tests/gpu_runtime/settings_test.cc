#include <array>

#include "backends/gpu/device/environment.h"
#include "backends/gpu/device/library.h"
#include "tests/expect_error.h"
#include "tests/gpu_runtime/rig.h"

namespace oarlock::test {
namespace {

TEST(GpuSettings, SizesAreParsedOrRefused) {
  const auto parse = [](const char* text) {
    const ScopedVariable variable("OARLOCK_TEST_SIZE", text);
    return gpu::size_from_environment("OARLOCK_TEST_SIZE", 5);
  };
  EXPECT_EQ(parse(""), 5);
  EXPECT_EQ(parse("4096"), 4096);
  EXPECT_EQ(parse("3G"), size_t{3} << 30);
  for (const char* bad : {"-1", "G", "1.5G", "2 GB", "99999999999999G"})
    EXPECT_ERROR(parse(bad), kDevice, "OARLOCK_TEST_SIZE is");
}

TEST(GpuSettings, AnOptionalLibraryMustLoadIfItIsNamed) {
  struct Table {
    gpu::Library library;
  };
  const std::array<std::string, 1> absent{"/no/such/library.so"};
  EXPECT_EQ(gpu::load_optional<Table>("OARLOCK_TEST_LIBRARY", absent), nullptr);
  const ScopedVariable named("OARLOCK_TEST_LIBRARY", "/no/such/choice.so");
  EXPECT_ERROR(gpu::load_optional<Table>("OARLOCK_TEST_LIBRARY", absent), kDevice, "choice.so");
}

}  // namespace
}  // namespace oarlock::test
