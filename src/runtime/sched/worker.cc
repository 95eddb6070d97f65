#include "runtime/sched/worker.h"

#include <algorithm>
#include <thread>

#include "runtime/sched/clock.h"
#include "runtime/sched/team.h"

namespace oarlock {
namespace {

constexpr int64_t kMostTilesAtOnce = int64_t{1} << 30;
// After this long a tile in flight is probably on a thread that has lost its core.
constexpr int64_t kYieldAfterNs = 200'000;

uint64_t pack(uint64_t next, uint64_t end) { return next | end << 32; }
uint32_t next_of(uint64_t bounds) { return static_cast<uint32_t>(bounds); }
uint32_t end_of(uint64_t bounds) { return static_cast<uint32_t>(bounds >> 32); }

}  // namespace

bool Worker::should_stop() const { return team_.control().should_stop(team_.is_caller(*this)); }

// The run has recorded the real reason already.
void Worker::check_stop() {
  if (should_stop()) throw Error(ErrorKind::kCancelled, "stopped");
}

void Worker::for_each(int64_t tiles, Body body) {
  if (tiles <= 1 || ranges_.size() == 1) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      if (tile > 0) check_stop();
      body(tile, index_);
    }
    return;
  }
  for (int64_t first = 0; first < tiles; first += kMostTilesAtOnce) {
    share(first, static_cast<uint32_t>(std::min(tiles - first, kMostTilesAtOnce)), body);
  }
}

void Worker::share(int64_t first, uint32_t count, const Body& body) {
  body_ = &body;
  first_tile_ = first;
  const uint64_t workers = ranges_.size();
  const auto boundary = [&](uint64_t worker) { return (count * worker + workers - 1) / workers; };
  for (uint64_t worker = 0; worker < workers; ++worker) {
    ranges_[worker].bounds.store(pack(boundary(worker), boundary(worker + 1)),
                                 std::memory_order_relaxed);
  }
  open_.store(true);
  team_.recruit(static_cast<int>(std::min<uint64_t>(count, workers) - 1), this);
  run_tiles(*this);

  // Only tiles that another thread is running right now are waited for.
  Spinner spinner(kYieldAfterNs);
  while (visitors_.load() != 0) {
    if (!spinner.spin()) std::this_thread::yield();
  }
  if (failed_.load(std::memory_order_relaxed)) {
    failed_.store(false, std::memory_order_relaxed);
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

bool Worker::help(Worker& owner) {
  if (!owner.open_.load(std::memory_order_relaxed)) return false;
  ++owner.visitors_;
  const bool is_open = owner.open_.load();
  if (is_open) {
    const int64_t start_ns = owner.traced ? now_ns() : 0;
    run_tiles(owner);
    if (owner.traced) team_.tracer->record(*owner.traced, start_ns, true);
  }
  --owner.visitors_;
  return is_open;
}

void Worker::run_tiles(Worker& owner) noexcept {
  try {
    uint32_t tile = 0;
    while (!owner.failed_.load(std::memory_order_relaxed) && claim(owner, tile)) {
      check_stop();
      team_.reconsider(*this);
      (*owner.body_)(owner.first_tile_ + tile, index_);
    }
  } catch (...) {
    if (!owner.failed_.exchange(true)) owner.failure_ = std::current_exception();
  }
  if (owner.open_.load()) owner.open_.store(false);
}

// The front of this worker's own range, or else the back half of another's.
bool Worker::claim(Worker& owner, uint32_t& tile) const {
  std::atomic<uint64_t>& own = owner.ranges_[index_].bounds;
  for (uint64_t bounds = own.load(std::memory_order_relaxed); next_of(bounds) < end_of(bounds);) {
    tile = next_of(bounds);
    if (own.compare_exchange_weak(bounds, bounds + 1, std::memory_order_relaxed)) return true;
  }
  for (size_t offset = 1; offset < owner.ranges_.size(); ++offset) {
    std::atomic<uint64_t>& other = owner.ranges_[(index_ + offset) % owner.ranges_.size()].bounds;
    for (uint64_t bounds = other.load(std::memory_order_relaxed);
         next_of(bounds) < end_of(bounds);) {
      const uint32_t end = end_of(bounds);
      tile = next_of(bounds) + (end - next_of(bounds)) / 2;
      if (!other.compare_exchange_weak(bounds, pack(next_of(bounds), tile),
                                       std::memory_order_relaxed))
        continue;
      own.store(pack(tile + 1, end), std::memory_order_relaxed);
      return true;
    }
  }
  return false;
}

}  // namespace oarlock
