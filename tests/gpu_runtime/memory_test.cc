#include "tests/gpu_runtime/devices.h"

namespace oarlock::test {
namespace {

using GpuMemoryTest = DeviceTest;
ON_EACH_DEVICE(GpuMemoryTest);

constexpr size_t kMiB = size_t{1} << 20;

TEST_P(GpuMemoryTest, BlocksAreReusedWithinABound) {
  const gpu::Handle first = gpu::allocation_of(*device.allocate(1000)).handle;
  EXPECT_EQ(gpu::allocation_of(*device.allocate(990)).handle, first);
  EXPECT_TRUE(device.allocate(0));
  for (size_t size = kMiB; size < 40 * kMiB; size += size / 4) {
    device.allocate(size);
    EXPECT_LE(device.allocator().bytes_held(), 64 * kMiB + size + size / 4);
  }
  upload(device, counting(10));
  device.allocator().trim();
  EXPECT_EQ(device.staging().bytes_held(), 0);
  EXPECT_EQ(device.allocator().bytes_held(), 0);
}

TEST_P(GpuMemoryTest, TheLimitHoldsAndCanBeUsedInFull) {
  const ScopedVariable limit("OARLOCK_GPU_MEMORY_LIMIT", "9M");
  const auto own = open_own(GetParam());
  for (size_t size = kMiB; size <= 9 * kMiB; size += kMiB) {
    const Ref<Buffer> buffer = own->allocate(size);
    EXPECT_LE(own->allocator().bytes_held(), 9 * kMiB);
  }
  const Ref<Buffer> held = own->allocate(8 * kMiB);
  EXPECT_ERROR(own->allocate(2 * kMiB), kDevice,
               "cannot allocate 2097152 bytes with 8388608 in use, of the 9437184 that "
               "OARLOCK_GPU_MEMORY_LIMIT allows");
  EXPECT_ERROR(own->allocate(~size_t{0}), kDevice, "largest allocation");
  EXPECT_EQ(download(*own, *upload(*own, counting(10)), 10), counting(10));
}

TEST_P(GpuMemoryTest, BuffersOfUnfinishedWorkAreWaitedFor) {
  const ScopedVariable limit("OARLOCK_GPU_MEMORY_LIMIT", "3M");
  const auto own = open_own(GetParam());
  const auto queue = own->create_queue(1);
  const Ref<Buffer> in = upload(*own, counting(10));
  for (int trip = 0; trip < 10; ++trip) {
    const Ref<Buffer> out = own->allocate(2 * kMiB);
    Steps(*own).add({in.get()}, {out.get()}, 10, 1).submit(*queue);
  }
  drain(*queue);
}

}  // namespace
}  // namespace oarlock::test
