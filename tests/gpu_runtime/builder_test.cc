#include <fstream>

#include "tests/gpu_runtime/devices.h"

namespace oarlock::test {
namespace {

namespace fs = std::filesystem;

using GpuBuilderTest = DeviceTest;
ON_EACH_DEVICE(GpuBuilderTest);

// Runs a kernel on a new device, and says how often that took the compiler.
int64_t compilations_to_run(const std::string& name) {
  const auto device = open_own(name);
  const auto queue = device->create_queue(1);
  const Ref<Buffer> in = upload(*device, counting(100));
  const Ref<Buffer> out = device->allocate(400);
  Steps(*device)
      .add({in.get()}, {out.get()}, 100, 1)
      .add({in.get()}, {out.get()}, 100, 2)
      .submit(*queue);
  drain(*queue);
  EXPECT_EQ(download(*device, *out, 100), counting(100, 2));
  return device->builder().compilations();
}

TEST_P(GpuBuilderTest, BinariesAreKeptOnDiskAndDamagedOnesRebuilt) {
  const TemporaryFolder folder;
  const ScopedVariable cache("OARLOCK_CACHE", folder.path);
  EXPECT_EQ(compilations_to_run(GetParam()), 1);
  EXPECT_EQ(compilations_to_run(GetParam()), 0);
  const fs::path entry = *fs::directory_iterator(folder.path / "kernels");
  fs::resize_file(entry, fs::file_size(entry) / 2);
  EXPECT_EQ(compilations_to_run(GetParam()), 1);
  EXPECT_EQ(compilations_to_run(GetParam()), 0);

  const ScopedVariable opencl("OARLOCK_OPENCL_OPTIONS", "-DOTHER");
  const ScopedVariable cuda("OARLOCK_CUDA_OPTIONS", "-DOTHER");
  EXPECT_NE(open_own(GetParam())->driver().info().binary_key, device.driver().info().binary_key);
}

TEST_P(GpuBuilderTest, AFailedBuildHasTheLog) {
  const std::string source = add_source(device.builder().capabilities().dialect);
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_ERROR(device.builder().build(source + "no_such_type x;"), kDevice, "no_such_type");
  EXPECT_TRUE(device.builder().build(source));
}

TEST(BinaryCache, AnyDamageIsAMiss) {
  const TemporaryFolder folder;
  gpu::BinaryCache cache(folder.path, 1000);
  const Digest key{1, 2};
  cache.store(key, "binary");
  const fs::path entry = *fs::directory_iterator(folder.path);
  for (std::streamoff at = 0; std::cmp_less(at, fs::file_size(entry)); ++at) {
    ASSERT_EQ(cache.find(key), "binary");
    std::fstream file(entry);
    const int byte = file.seekg(at).get();
    file.seekp(at).put(static_cast<char>(byte ^ 1)).flush();
    EXPECT_FALSE(cache.find(key));
    cache.store(key, "binary");
  }
  fs::rename(entry, folder.path / fmt::format("{:016x}{:016x}.kernel", 4, 3));
  EXPECT_FALSE(cache.find({3, 4}));
}

TEST(BinaryCache, TheEntriesUsedLongestAgoGo) {
  const TemporaryFolder folder;
  std::ofstream(folder.path / "notes.txt") << "not an entry";
  gpu::BinaryCache cache(folder.path, 1000);
  for (uint64_t i = 0; i < 30; ++i) {
    cache.store({i, 0}, std::string(84, 'x'));
    uintmax_t total = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(folder.path)) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
      if (file.path().extension() == ".kernel") total += file.file_size();
    }
    EXPECT_LE(total, 1000);
    EXPECT_TRUE(cache.find({0, 0}));
  }
  EXPECT_FALSE(cache.find({1, 0}));
  EXPECT_TRUE(cache.find({29, 0}));
  EXPECT_TRUE(fs::exists(folder.path / "notes.txt"));
}

TEST(BinaryCache, AFolderThatCannotBeWrittenIsNoError) {
  const TemporaryFolder folder;
  std::ofstream(folder.path / "file") << "not a folder";
  gpu::BinaryCache cache(folder.path / "file" / "kernels", 1000);
  cache.store({1, 2}, "binary");
  EXPECT_FALSE(cache.find({1, 2}));
}

}  // namespace
}  // namespace oarlock::test
