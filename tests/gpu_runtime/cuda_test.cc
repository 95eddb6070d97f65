// What only the double can show of the CUDA back end.
#include <future>

#include "backends/cuda/graph_cache.h"
#include "backends/cuda/nvrtc.h"
#include "tests/cuda_double/control.h"
#include "tests/gpu_runtime/devices.h"

namespace oarlock::test {
namespace {

constexpr int64_t kCount = 64;
constexpr size_t kBytes = kCount * sizeof(int32_t);
constexpr int kUnknownError = 999;

class CudaTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!uses_double()) GTEST_SKIP() << "it needs the double";
    driver = reinterpret_cast<decltype(cuda_double_control)*>(
        cuda::api().library.find("cuda_double_control"))();
    objects_before_ = driver->live_objects();
    device = open_own("cuda:0");
    queue = device->create_queue(1);
  }

  void TearDown() override {
    if (!driver) return;
    queue.reset();
    device.reset();
    driver->collect_violations(false);
    EXPECT_EQ(driver->live_objects(), objects_before_);
    EXPECT_FALSE(driver->has_current_context());
  }

  cuda_double::Control* driver = nullptr;
  std::unique_ptr<gpu::GpuDevice> device;
  std::unique_ptr<Queue> queue;

 private:
  int64_t objects_before_ = 0;
};

// An upload, eight kernels, a product and a download. The buffers at its ends are new each time.
class Model {
 public:
  explicit Model(gpu::GpuDevice& device) : device_(device), arena_(device.allocate(2 * kBytes)) {}

  void run(Queue& queue, int32_t first, int64_t addend = 1) {
    std::vector<int32_t> values = counting(kCount, first);
    const Ref<Buffer> host = borrow(values);
    Buffer* in = kept_.emplace_back(device_.allocate(kBytes)).get();
    Buffer* factor = kept_.emplace_back(upload(device_, std::vector<float>{1.F * first, 0})).get();
    Steps steps(device_);
    steps.copy({host.get()}, {in}, kCount).add({in}, {arena_.get()}, kCount, addend);
    for (size_t i = 0; i < 7; ++i)
      steps.add({arena_.get(), i % 2 * kBytes}, {arena_.get(), (1 - i % 2) * kBytes}, kCount, 1);
    steps.multiply({DType::kFloat32,
                    1,
                    1,
                    1,
                    1,
                    {{factor}, false, 1},
                    {{factor}, false, 1},
                    {{factor, 4}, false, 1}});
    steps.copy({arena_.get(), kBytes}, {host.get()}, kCount).submit(queue);
    drain(queue);
    EXPECT_EQ(values, counting(kCount, first + 7 + addend));
    EXPECT_EQ(download<float>(device_, *factor, 1, 1)[0], 1.F * first * first);
  }

 private:
  gpu::GpuDevice& device_;
  Ref<Buffer> arena_;
  std::vector<Ref<Buffer>> kept_;
};

TEST_F(CudaTest, RepeatedWorkIsAGraphInWhichOnlyWhatMovedIsUpdated) {
  Model model(*device);
  for (int run = 0; run < 3; ++run) model.run(*queue, run);
  const std::map<std::string, int64_t> expected{{"cuLaunchKernel", 0},
                                                {"cuGraphInstantiateWithFlags", 0},
                                                {"cuGraphLaunch", 10},
                                                {"cuGraphExecKernelNodeSetParams_v2", 10},
                                                {"cuGraphExecChildGraphNodeSetParams", 10}};
  std::map<std::string, int64_t> made;
  for (const auto& [function, count] : expected) made[function] = -driver->calls(function);
  for (int run = 3; run < 13; ++run) model.run(*queue, run);
  for (auto& [function, count] : made) count += driver->calls(function);
  EXPECT_EQ(made, expected);
}

TEST_F(CudaTest, GraphsAreBoundedAndCanBeTurnedOff) {
  Model model(*device);
  for (size_t run = 0; run < 3 * (cuda::GraphCache::kMostEntries + 5); ++run)
    model.run(*queue, 1, static_cast<int64_t>(run / 3));
  EXPECT_EQ(driver->live_objects("executable"), cuda::GraphCache::kMostEntries);

  const ScopedVariable off("OARLOCK_CUDA_GRAPHS", "0");
  const auto plain = open_own("cuda:0");
  const auto plain_queue = plain->create_queue(1);
  const int64_t launches = driver->calls("cuGraphLaunch");
  Model same(*plain);
  for (int run = 0; run < 5; ++run) same.run(*plain_queue, run);
  EXPECT_EQ(driver->calls("cuGraphLaunch"), launches);
}

TEST_F(CudaTest, TheHostWaitsOnlyForWhatItNeeds) {
  const Ref<Buffer> arena = upload(*device, counting(3 * kCount));
  const Ref<Buffer> host = Buffer::allocate(kBytes);
  const int64_t kernels = driver->kernels_run();
  Steps(*device).add({arena.get()}, {arena.get(), kBytes}, kCount, 1).submit(*queue);
  const BufferSlice elsewhere{arena.get(), 2 * kBytes};
  transfer(*queue, {{{host.get()}, elsewhere, kBytes}, {elsewhere, {host.get()}, kBytes}});
  EXPECT_EQ(driver->kernels_run(), kernels);
  transfer(*queue, {{{arena.get(), kBytes}, {host.get()}, kBytes}});
  EXPECT_EQ(driver->kernels_run(), kernels + 1);
  drain(*queue);
}

TEST_F(CudaTest, TheHostRunsAheadOnlySoFar) {
  const Ref<Buffer> arena = upload(*device, counting(2 * kCount));
  Steps steps(*device);
  for (int i = 0; i < 10'000; ++i) steps.add({arena.get()}, {arena.get(), kBytes}, kCount, 1);
  driver->pause(true);
  auto submitted = std::async(std::launch::async, [&] { steps.submit(*queue); });
  driver->wait_for_a_waiter();
  EXPECT_GT(driver->pending_work(), 100);
  EXPECT_LT(driver->pending_work(), 2500);
  driver->pause(false);
  submitted.get();
  drain(*queue);
}

TEST_F(CudaTest, ThePoolIsGivenBackWhenTheDriverRunsOut) {
  device->allocate(1 << 20);
  driver->set_free_bytes(1 << 20);
  EXPECT_TRUE(device->allocate(2 << 20));
  EXPECT_ERROR(device->allocate(3 << 20), kDevice, "out of memory on cuda:0");
  driver->set_free_bytes(size_t{8} << 30);
}

TEST_F(CudaTest, AnyCallMayFailAndAllStaysUsable) {
  Model(*device).run(*queue, 0);  // So that the kernel is on disk.
  const int64_t objects = driver->live_objects();
  int errors = 0;
  for (int64_t skipped = 0;; ++skipped) {
    driver->fail_call(skipped, skipped % 2 == 0 ? kUnknownError : cuda::kOutOfMemory);
    std::unique_ptr<gpu::GpuDevice> own;
    std::unique_ptr<Queue> own_queue;
    std::optional<Model> model;
    const auto run = [&] {
      if (!own) own = open_own("cuda:0");
      if (!own_queue) own_queue = own->create_queue(1);
      if (!model) model.emplace(*own);
      for (int i = 0; i < 4; ++i) model->run(*own_queue, i);
    };
    try {
      run();
    } catch (const Error& error) {
      ++errors;
      const std::string failed = driver->failed_function();
      // A product without the library is the kernels' business, and these have no other way.
      const bool declines =
          failed == "cublasLtCreate" || failed == "cublasLtMatmulAlgoGetHeuristic";
      EXPECT_EQ(error.kind(), declines ? ErrorKind::kInternal : ErrorKind::kDevice) << error.what();
      if (own_queue) throws([&] { drain(*own_queue); }, ErrorKind::kDevice, "");
      if (declines) own_queue.reset();
      EXPECT_NO_THROW(run()) << "after " << error.what();
    }
    model.reset();
    own_queue.reset();
    own.reset();
    ASSERT_EQ(driver->live_objects(), objects) << driver->failed_function();
    if (driver->failed_function().empty()) break;
  }
  driver->fail_call(-1, 0);
  EXPECT_GT(errors, 50);
}

TEST_F(CudaTest, OtherLibrariesShareMemoryByAddress) {
  const Ref<Buffer> theirs = upload(*device, counting(kCount));
  const auto owner = std::make_shared<int>();
  Ref<Buffer> borrowed = device->borrow(device->address_of(*theirs), kBytes, owner);
  EXPECT_TRUE(borrowed->is_borrowed());
  EXPECT_EQ(download(*device, *borrowed, kCount), counting(kCount));
  EXPECT_EQ(owner.use_count(), 2);
  borrowed = {};
  EXPECT_EQ(owner.use_count(), 1);
  EXPECT_ERROR(device->borrow(owner.get(), 4, nullptr), kInput, "not on cuda:0");
  EXPECT_ERROR(device->borrow(device->address_of(*theirs), kBytes + 1, nullptr), kInput,
               "not on cuda:0");
}

TEST_F(CudaTest, ANewerGpuThanTheCompilerKnowsGetsPtx) {
  EXPECT_EQ(cuda::architecture_for(90), "sm_90");
  EXPECT_EQ(cuda::architecture_for(120), "compute_90");
  EXPECT_ERROR(cuda::architecture_for(70), kDevice, "compute capability 7.0");
}

TEST_F(CudaTest, TheDoubleNoticesMisuse) {
  using testing::IsSubstring;
  const auto noticed = [&] {
    const std::vector<std::string> violations = driver->take_violations();
    return violations.empty() ? "" : violations[0];
  };
  driver->collect_violations(true);
  cuda::Address address = 0;
  cuda::api().allocate(&address, 4);
  EXPECT_PRED_FORMAT2(IsSubstring, "no context", noticed());

  const Ref<Buffer> in = upload(*device, counting(kCount));
  const Ref<Buffer> out = device->allocate(kBytes);
  Steps(*device).add({in.get()}, {out.get(), 4}, kCount, 1).submit(*queue);
  drain(*queue);
  EXPECT_PRED_FORMAT2(IsSubstring, "a store is out of bounds", noticed());

  const auto other = device->create_queue(1);
  Steps(*device).add({in.get()}, {out.get()}, kCount, 1).submit(*queue);
  Steps(*device).add({in.get()}, {out.get()}, kCount, 2).submit(*other);
  device->driver().free(gpu::MemoryKind::kDevice, gpu::allocation_of(*out));
  EXPECT_PRED_FORMAT2(IsSubstring, "unfinished work", noticed());
  drain(*queue);
  drain(*other);
  EXPECT_PRED_FORMAT2(IsSubstring, "neither waits", noticed());
}

}  // namespace
}  // namespace oarlock::test
