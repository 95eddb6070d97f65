// The factories of the CPU kernels, and what the kernels share. cpu.cc says which serves what.
#pragma once

#include <algorithm>

#include "backends/cpu/cpu.h"

namespace oarlock::cpu {

class CpuKernel : public Kernel {
 public:
  explicit CpuKernel(std::string_view name) : name_(name) {}

  std::string_view backend() const final { return "cpu"; }
  std::string_view name() const override { return name_; }

 private:
  std::string_view name_;
};

// Divides a kernel's items, in order, among tiles for the threads. Work that takes only a few
// microseconds stays on the calling thread.
class WorkSplit {
 public:
  WorkSplit() = default;
  // `nanoseconds` is a rough figure for all the items on one thread.
  WorkSplit(int64_t items, double nanoseconds, int threads) : items_(items) {
    if (nanoseconds < kLeastSharedNanoseconds) return;
    const double wanted = std::min(nanoseconds / kTileNanoseconds, 8.0 * threads);
    // Long work is cut up even for one thread, because a run can be stopped only between tiles.
    const double needed = std::min(nanoseconds / kLongestTileNanoseconds, 1e6);
    tiles_ = std::clamp(static_cast<int64_t>(threads > 1 ? std::max(wanted, needed) : needed),
                        int64_t{1}, items);
    // Equal shares keep each thread on the same rows from one kernel to the next.
    if (tiles_ > threads) tiles_ -= tiles_ % threads;
    workers_ = tiles_ > 1 ? threads : 1;
  }

  // How many may call the body at once, each with its own scratch.
  int workers() const { return workers_; }
  KernelPlan plan(double flops, size_t scratch_bytes_per_worker = 0) const {
    return {scratch_bytes_per_worker * workers_, flops, workers_ > 1};
  }

  // Calls `body(begin, end, worker)` for ranges that cover the items.
  template <class Body>
  void run(Parallel& parallel, const Body& body) const {
    if (tiles_ == 1) return body(int64_t{0}, items_, 0);
    parallel.for_each(tiles_, [&](int64_t tile, int worker) {
      body(start_of(tile), start_of(tile + 1), worker);
    });
  }

 private:
  static constexpr double kLeastSharedNanoseconds = 5e3;
  static constexpr double kTileNanoseconds = 2e3;
  static constexpr double kLongestTileNanoseconds = 2e6;

  int64_t start_of(int64_t tile) const {
    return items_ / tiles_ * tile + items_ % tiles_ * tile / tiles_;
  }

  int64_t items_ = 0;
  int64_t tiles_ = 1;
  int workers_ = 1;
};

// For items that form lines of `length` each: calls `visit(line, first, last)` for the part
// [first, last) of every line that the items [begin, end) touch.
template <class Visit>
void for_each_line(int64_t begin, int64_t end, int64_t length, const Visit& visit) {
  for (int64_t line = begin == 0 ? 0 : begin / length; line * length < end; ++line) {
    visit(line, std::max<int64_t>(begin - line * length, 0), std::min(end - line * length, length));
  }
}

// What moving one byte between the caches takes, in nanoseconds.
constexpr double kByteCost = 0.025;

// Each gives null for the types that it leaves to the reference kernel.
std::unique_ptr<Kernel> create_map(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_copy(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_concat(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_pad(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_gather(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_iota(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_from_dims(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_reduce(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_softmax(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_norm(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_group_moments(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_pool(const KernelRequest& request, Isa isa);
std::unique_ptr<Kernel> create_overlap_add(const KernelRequest& request, Isa isa);

}  // namespace oarlock::cpu
