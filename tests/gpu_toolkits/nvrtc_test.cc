#include "backends/cuda/nvrtc.h"

#include <filesystem>
#include <fstream>

#include "backends/cuda/toolkit.h"
#include "tests/backends/gpu/every_source.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

class Nvrtc : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, Nvrtc, testing::Values("sm_80", "sm_90"),
                         [](const auto& test) { return test.param; });

// It is never skipped: without a GPU, nothing else shows NVIDIA's compiler the kernels.
TEST_P(Nvrtc, CompilesEveryKernel) {
  const std::vector<std::string> sources =
      every_source({gpu::Dialect::kCuda, 256, size_t{48} << 10, 132});
  ASSERT_GT(sources.size(), 50);
  for (const std::string& source : sources)
    EXPECT_TRUE(cuda::compile(source, GetParam()).starts_with("\177ELF"));
}

TEST(NvrtcBasics, GivesPtxOrTheLog) {
  const std::string ptx = cuda::compile("extern \"C\" __global__ void run() {}", "compute_80");
  EXPECT_NE(ptx.find(".entry run"), std::string::npos);
  EXPECT_ERROR(cuda::compile("no_such_type x;", "sm_80"), kDevice, "no_such_type");
  EXPECT_EQ(cuda::architecture_for(90), "sm_90");
}

TEST(NvrtcBasics, IsFoundInPythonPackages) {
  namespace fs = std::filesystem;
  const fs::path root = fs::absolute(testing::TempDir()) / fmt::format("oarlock-site-{}", getpid());
  const fs::path file = root / "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12";
  fs::create_directories(file.parent_path());
  std::ofstream(file).flush();
  setenv("CONDA_PREFIX", root.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  const std::vector<std::string> candidates = cuda::toolkit_candidates("nvrtc", "cuda_nvrtc");
  fs::remove_all(root);
  EXPECT_LT(std::ranges::find(candidates, file.string()),
            std::ranges::find(candidates, "libnvrtc.so.12"));
}

}  // namespace
}  // namespace oarlock::test
