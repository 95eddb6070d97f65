#include "runtime/device/allocator.h"

#include <sys/mman.h>

#include <cstdlib>

#include "core/growth.h"
#include "runtime/device/poison.h"
#include "runtime/device/size_classes.h"
#include "runtime/sched/fork.h"

namespace oarlock {
namespace {

// From here on a block is a mapping of its own, so freeing it really returns it.
constexpr size_t kMappedFrom = size_t{128} << 10;
constexpr size_t kHugePage = size_t{2} << 20;
// The pool may hold this much, and as much again as is in use.
constexpr size_t kPooledAllowance = size_t{64} << 20;

// Weights and activations are swept through whole, and huge pages save most of the TLB misses.
std::byte* map_pages(size_t size) {
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapping =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapping);
  if (slack == 0) return start;
  const size_t skip = (kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage) % kHugePage;
  if (skip > 0) munmap(start, skip);
  munmap(start + skip + size, slack - skip);
  madvise(start + skip, size, MADV_HUGEPAGE);
  return start + skip;
}

}  // namespace

class HostAllocator::Block final : public GrowableBuffer {
 public:
  explicit Block(size_t capacity) : GrowableBuffer(nullptr, 0) {
    void* memory = nullptr;
    if (capacity >= kMappedFrom) {
      memory = map_pages(capacity);
    } else if (posix_memalign(&memory, kBufferAlignment, capacity) != 0) {
      memory = nullptr;
    }
    point_at(static_cast<std::byte*>(memory), capacity);
  }

  ~Block() override {
    if (size() < kMappedFrom) {
      std::free(host());
    } else if (host()) {
      munmap(host(), size());
    }
  }

  // While it is in use, AddressSanitizer's builds take it to have just the size that was asked for.
  void shrink_to(size_t used) {
    poison(host() + used, size() - used);
    point_at(host(), used);
  }

  std::shared_ptr<Pool> pool;  // While it is in use.
  Block* next = nullptr;       // While it is pooled.

 private:
  void dispose() noexcept override;
};

class HostAllocator::Pool {
 public:
  Block* take(size_t size_class) {
    const std::lock_guard lock(mutex_);
    Block* block = shelves_.take(size_class);
    if (block) used_ += block->size();
    return block;
  }

  void count_new(const Block& block) {
    const std::lock_guard lock(mutex_);
    used_ += block.size();
  }

  void give_back(Block* block) {
    const std::lock_guard lock(mutex_);
    const size_t size = block->size();
    used_ -= size;
    shelves_.put(block);
    // One block always fits, however large: the next run is likely to want it again.
    shrink_to(is_closed_ ? 0 : kPooledAllowance + used_ + size);
  }

  void trim(bool close) {
    const std::lock_guard lock(mutex_);
    is_closed_ = close;
    shrink_to(0);
  }

  size_t bytes_held() {
    const std::lock_guard lock(mutex_);
    return used_ + shelves_.bytes();
  }

 private:
  void shrink_to(size_t limit) {
    shelves_.shrink_to(limit, [](Block* block) { delete block; });
  }

  ForkSafeMutex mutex_;
  Shelves<Block> shelves_;
  size_t used_ = 0;
  bool is_closed_ = false;
};

void HostAllocator::Block::dispose() noexcept {
  if constexpr (kPoisonsMemory) {
    point_at(host(), capacity_of(size_class_of(size())));
    unpoison(host(), size());
  }
  forget_lines();
  std::exchange(pool, nullptr)->give_back(this);
}

HostAllocator::HostAllocator() : pool_(std::make_shared<Pool>()) {}
HostAllocator::~HostAllocator() { pool_->trim(true); }

Ref<Buffer> HostAllocator::allocate(size_t size) {
  if (size > kLargestBlock) fail_to_allocate(size);
  const size_t size_class = size_class_of(size);
  Block* block = pool_->take(size_class);
  if (!block) {
    auto fresh = std::make_unique<Block>(capacity_of(size_class));
    if (!fresh->host()) {
      trim();
      fresh = std::make_unique<Block>(capacity_of(size_class));
    }
    if (!fresh->host()) fail_to_allocate(size);
    block = fresh.release();
    pool_->count_new(*block);
  }
  if constexpr (kPoisonsMemory) block->shrink_to(size);
  block->pool = pool_;
  return Ref<Buffer>(block);
}

void HostAllocator::trim() { pool_->trim(false); }
size_t HostAllocator::bytes_held() const { return pool_->bytes_held(); }

}  // namespace oarlock
