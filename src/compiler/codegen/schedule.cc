#include "compiler/codegen/schedule.h"

#include <algorithm>
#include <bitset>

#include "compiler/codegen/chains.h"

namespace oarlock::codegen {
namespace {

// Ancestry is tracked this many steps back. Anything older is taken to be long finished, so waiting
// for it costs nothing.
constexpr int32_t kWindow = 1024;
// How many of the most recently freed blocks are considered for reuse.
constexpr size_t kCandidates = 64;
// A kernel that writes this much keeps all threads busy by itself, so it may as well wait for
// another branch in order to reuse its memory.
constexpr int64_t kLargeBytes = int64_t{1} << 20;

// Bit i: the step i + 1 places earlier is an ancestor.
using Ancestors = std::bitset<kWindow>;

class Scheduler {
 public:
  Scheduler(Region& region, std::span<const int64_t> estimated_bytes)
      : region_(region),
        bytes_(estimated_bytes),
        writer_(region.tensors.size(), -1),
        last_use_(region.tensors.size(), -1),
        ancestors_(kWindow + 1),
        predecessors_(region.steps.size()) {}

  void run() {
    for (int32_t step = 0; step < std::ssize(region_.steps); ++step) {
      for_each_root(step, [&](int32_t root) { last_use_[root] = step; });
    }
    for (int32_t step = 0; step < std::ssize(region_.steps); ++step) place(step);
    form_chains(region_, predecessors_);
  }

 private:
  struct Block {
    int64_t bytes = 0;
    Indices users;  // The steps that touch its present tensor.
    // One of them is another device's. Waiting for that would cut a device's work in two.
    bool is_shared = false;
  };

  template <class Visit>
  void for_each_root(int32_t step, Visit visit) const {
    for (const int32_t input : region_.steps[step].inputs) visit(region_.tensors[input].root);
    for (const int32_t output : region_.steps[step].outputs) visit(output);
  }

  Ancestors& ancestors_of(int32_t step) { return ancestors_[step % ancestors_.size()]; }

  bool is_known_ancestor(int32_t earlier, int32_t step) {
    return step - earlier <= kWindow && ancestors_of(step)[step - earlier - 1];
  }

  // Latest first, so that an edge which another implies is left out.
  void wait_for(Indices earlier_steps, int32_t step) {
    std::ranges::sort(earlier_steps, std::greater());
    earlier_steps.erase(std::unique(earlier_steps.begin(), earlier_steps.end()),
                        earlier_steps.end());
    for (const int32_t earlier : earlier_steps) {
      if (is_known_ancestor(earlier, step)) continue;
      predecessors_[step].push_back(earlier);
      const int32_t distance = step - earlier;
      if (distance > kWindow) continue;
      ancestors_of(step) |= ancestors_of(earlier) << distance;
      ancestors_of(step).set(distance - 1);
    }
  }

  void place(int32_t step) {
    ancestors_of(step).reset();
    Indices writers;
    for (const int32_t input : region_.steps[step].inputs) {
      const int32_t writer = writer_[region_.tensors[input].root];
      if (writer >= 0) writers.push_back(writer);
    }
    wait_for(std::move(writers), step);
    for (const int32_t output : region_.steps[step].outputs) {
      writer_[output] = step;
      RegionTensor& tensor = region_.tensors[output];
      if (tensor.storage == Storage::kArena)
        tensor.index = take_block(bytes_[output], tensor.device, step);
    }
    for_each_root(step, [&](int32_t root) {
      const RegionTensor& tensor = region_.tensors[root];
      if (tensor.storage != Storage::kArena) return;
      blocks_[tensor.index].users.push_back(step);
      blocks_[tensor.index].is_shared |= tensor.device != region_.steps[step].device;
      if (last_use_[root] != step) return;
      last_use_[root] = -1;
      free_.push_back(tensor.index);
    });
  }

  // The closest fit, and of equals the one freed last, which is the likeliest to be in cache.
  int32_t take_block(int64_t bytes, int32_t device, int32_t step) {
    const auto has_finished = [&](int32_t user) {
      return step - user > kWindow || is_known_ancestor(user, step);
    };
    auto best = free_.end();
    double best_misfit = 0;
    for (size_t age = 1; age <= std::min(kCandidates, free_.size()); ++age) {
      const auto candidate = free_.end() - static_cast<ptrdiff_t>(age);
      const Block& block = blocks_[*candidate];
      if (region_.block_devices[*candidate] != device) continue;
      // From the latest, since a block with many users is mostly turned down for that one.
      if ((bytes < kLargeBytes || block.is_shared || device != region_.steps[step].device) &&
          !std::all_of(block.users.rbegin(), block.users.rend(), has_finished)) {
        continue;
      }
      // Growing a block costs memory; leaving part of one idle only might.
      const double ratio =
          (static_cast<double>(block.bytes) + 1) / (static_cast<double>(bytes) + 1);
      const double misfit = ratio >= 1 ? ratio : 4 / ratio;
      if (best == free_.end() || misfit < best_misfit) {
        best = candidate;
        best_misfit = misfit;
      }
    }
    if (best == free_.end()) {
      blocks_.push_back({bytes, {}});
      region_.block_devices.push_back(device);
      return static_cast<int32_t>(blocks_.size() - 1);
    }
    const int32_t index = *best;
    free_.erase(best);
    blocks_[index].bytes = std::max(blocks_[index].bytes, bytes);
    blocks_[index].is_shared = false;
    wait_for(std::exchange(blocks_[index].users, {}), step);
    return index;
  }

  Region& region_;
  std::span<const int64_t> bytes_;
  Indices writer_;
  Indices last_use_;
  std::vector<Ancestors> ancestors_;  // A ring, of the steps in the window.
  std::vector<Indices> predecessors_;
  std::vector<Block> blocks_;
  Indices free_;
};

}  // namespace

void schedule(Region& region, std::span<const int64_t> estimated_bytes) {
  Scheduler(region, estimated_bytes).run();
}

}  // namespace oarlock::codegen
