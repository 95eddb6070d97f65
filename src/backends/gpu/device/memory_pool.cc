#include "backends/gpu/device/memory_pool.h"

#include "base/error.h"

namespace oarlock::gpu {
namespace {

// The pool may hold this much, and as much again as is in use.
constexpr size_t kPooledAllowance = size_t{64} << 20;

}  // namespace

class MemoryPool::Block final : public DeviceBuffer {
 public:
  Block(MemoryPool& pool, size_t size, Allocation allocation)
      : DeviceBuffer(pool.space_, size, allocation), pool_(pool) {}
  ~Block() override { pool_.driver_.free(pool_.kind_, allocation()); }

  Block* next = nullptr;

 private:
  void dispose() noexcept override {
    forget_lines();
    pool_.give_back(this);
  }

  MemoryPool& pool_;
};

MemoryPool::MemoryPool(Driver& driver, const Lifetime& lifetime, MemorySpace& space,
                       MemoryKind kind, size_t limit, std::function<void()> reclaim)
    : driver_(driver),
      lifetime_(lifetime),
      space_(space),
      kind_(kind),
      limit_(limit),
      reclaim_(std::move(reclaim)) {}

MemoryPool::~MemoryPool() { trim(); }

void MemoryPool::check_request(size_t size) const {
  lifetime_.require_alive(space_.name());
  const size_t largest = std::min(driver_.info().largest_allocation, kLargestBlock);
  if (size <= largest) return;
  fail(ErrorKind::kDevice,
       "out of memory on {}: cannot allocate {} bytes, because its largest allocation is {}; try "
       "smaller inputs",
       space_.name(), size, largest);
}

Ref<Buffer> MemoryPool::allocate(size_t size) {
  check_request(size);
  const size_t size_class = size_class_of(size);
  Block* block = take(size_class);
  if (!block && capacity_of(size_class) <= driver_.info().largest_allocation)
    block = create(capacity_of(size_class));
  return Ref<Buffer>(block ? block : create_or_fail(size));
}

Ref<Buffer> MemoryPool::allocate_exactly(size_t size) {
  check_request(size);
  return Ref<Buffer>(create_or_fail(size));
}

MemoryPool::Block* MemoryPool::take(size_t size_class) {
  const std::lock_guard lock(mutex_);
  Block* block = shelves_.take(size_class);
  if (block) used_ += block->size();
  return block;
}

MemoryPool::Block* MemoryPool::create(size_t size) {
  std::unique_lock lock(mutex_);
  if (size > limit_ - used_) return nullptr;
  used_ += size;
  const size_t spare = limit_ - used_;
  shrink_to(spare, std::move(lock));

  const auto undo = [&] {
    const std::lock_guard undoing(mutex_);
    used_ -= size;
  };
  Allocation allocation;
  try {
    allocation = driver_.allocate(kind_, size);
    if (allocation.handle == 0) {
      trim();
      allocation = driver_.allocate(kind_, size);
    }
    if (allocation.handle != 0) return new Block(*this, size, allocation);
  } catch (...) {
    if (allocation.handle != 0) driver_.free(kind_, allocation);
    undo();
    throw;
  }
  undo();
  return nullptr;
}

MemoryPool::Block* MemoryPool::create_or_fail(size_t size) {
  size = std::max<size_t>(size, 1);
  if (Block* block = create(size)) return block;
  if (reclaim_) {
    reclaim_();
    if (Block* block = create(size)) return block;
  }
  if (kind_ == MemoryKind::kStaging) {
    fail(ErrorKind::kDevice, "out of memory: cannot pin {} bytes of host memory for {}", size,
         space_.name());
  }
  const std::lock_guard lock(mutex_);
  const size_t total = driver_.info().memory_bytes;
  fail(ErrorKind::kDevice,
       "out of memory on {}: cannot allocate {} bytes with {} in use, of {}; try smaller inputs, "
       "or close or trim other sessions",
       space_.name(), size, used_,
       limit_ < total ? fmt::format("the {} that {} allows", limit_, kMemoryLimitVariable)
                      : fmt::format("the device's {}", total));
}

void MemoryPool::give_back(Block* block) noexcept {
  if (!lifetime_.is_alive()) return;
  const size_t size = block->size();
  const bool has_class = size == capacity_of(size_class_of(size));
  if (!has_class) delete block;
  std::unique_lock lock(mutex_);
  used_ -= size;
  if (has_class) shelves_.put(block);
  // One block always fits, however large: the next run is likely to want it again.
  const size_t allowed = kPooledAllowance + used_ + (has_class ? size : 0);
  shrink_to(allowed, std::move(lock));
}

// Freeing may wait for the device, so it happens outside the lock.
void MemoryPool::shrink_to(size_t pooled, std::unique_lock<std::mutex> lock) noexcept {
  Block* evicted = nullptr;
  shelves_.shrink_to(pooled, [&](Block* block) { block->next = std::exchange(evicted, block); });
  lock.unlock();
  while (evicted) delete std::exchange(evicted, evicted->next);
}

void MemoryPool::trim() {
  if (lifetime_.is_alive()) shrink_to(0, std::unique_lock(mutex_));
  if (trimmed_along_) trimmed_along_->trim();
}

size_t MemoryPool::bytes_held() const {
  if (!lifetime_.is_alive()) return 0;
  const std::lock_guard lock(mutex_);
  return used_ + shelves_.bytes();
}

}  // namespace oarlock::gpu
