#include "runtime/device/allocator.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "runtime/device/poison.h"

namespace oarlock {
namespace {

constexpr size_t kMegabyte = size_t{1} << 20;

TEST(HostAllocator, GivesAlignedBlocksWithLittleWaste) {
  HostAllocator allocator;
  for (size_t size = 1; size < 16 * kMegabyte; size += size / 7 + 1) {
    const Ref<Buffer> buffer = allocator.allocate(size);
    EXPECT_GE(buffer->size(), size);
    EXPECT_LE(buffer->size(), std::max(size + size / 4, kBufferAlignment));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->host()) % kBufferAlignment, 0);
    buffer->host()[size - 1] = std::byte{1};
  }
}

TEST(HostAllocator, ReusesWhatWasFreed) {
  HostAllocator allocator;
  const Buffer* first = allocator.allocate(100'000).get();
  const size_t held = allocator.bytes_held();
  EXPECT_EQ(allocator.allocate(99'000).get(), first);
  EXPECT_EQ(allocator.bytes_held(), held);
}

TEST(HostAllocator, StaysBoundedUnderEverNewSizesAndTrims) {
  HostAllocator allocator;
  for (size_t size = 1000; size < 32 * kMegabyte; size += size / 50) {
    std::vector<Ref<Buffer>> buffers(8);
    for (Ref<Buffer>& buffer : buffers) buffer = allocator.allocate(size);
  }
  EXPECT_LE(allocator.bytes_held(), 100 * kMegabyte);
  allocator.trim();
  EXPECT_EQ(allocator.bytes_held(), 0);
}

#ifdef OARLOCK_ASAN
TEST(HostAllocator, PoisonsWhatWasNotAskedFor) {
  HostAllocator allocator;
  for (const size_t size : {900'001, 910'003, 900'001}) {  // One block serves them all.
    const Ref<Buffer> buffer = allocator.allocate(size);
    EXPECT_EQ(buffer->size(), size);
    EXPECT_EQ(__asan_region_is_poisoned(buffer->host(), size + 1), buffer->host() + size);
  }
}
#endif

TEST(HostAllocator, ABufferOutlivesIt) {
  const Ref<Buffer> buffer = HostAllocator().allocate(kMegabyte);
  buffer->host()[kMegabyte - 1] = std::byte{7};
  EXPECT_EQ(buffer->host()[kMegabyte - 1], std::byte{7});
}

TEST(HostAllocator, FailingIsAnOrdinaryError) {
  HostAllocator allocator;
  EXPECT_THROW(allocator.allocate(size_t{1} << 50), Error);
  EXPECT_THROW(allocator.allocate(~size_t{0}), Error);
  EXPECT_GE(allocator.allocate(8)->size(), 8);
}

}  // namespace
}  // namespace oarlock
