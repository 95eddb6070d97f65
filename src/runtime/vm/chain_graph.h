// Runs a region as its graph of chains, so that independent branches, and devices, overlap.
// One thread plans and launches; the workers of the run then share it until it has ended.
#pragma once

#include <atomic>
#include <deque>

#include "runtime/vm/workspace.h"

namespace oarlock {

class ChainGraph {
 public:
  // False if the region is better run in its serial order whatever its sizes.
  static bool may_help(const Region& region, int threads);

  ChainGraph(const Region& region, std::span<const Dispatch> dispatches, Workspace& workspace);

  // After the kernels have been prepared: whether the graph is expected to beat the serial order,
  // in which each kernel still spreads its own tiles over the threads.
  bool plan();

  // Posts `continuation` when every chain has ended, or has been skipped because the run stopped.
  void launch(Worker& worker, Work& continuation);

 private:
  struct alignas(64) ChainTask final : Work {
    ChainTask(ChainGraph& graph, const Chain& chain) : graph(graph), chain(chain) {}
    void run(Worker& worker) noexcept override { graph.run_from(this, worker); }

    ChainGraph& graph;
    const Chain& chain;
    std::atomic<int32_t> waiting_for{0};
    bool is_submitted = false;
    Event done;
    // Estimates, in nanoseconds.
    double cost = 0;
    double earliest_start = 0;
  };

  // Another device's chain is only submitted, and goes first so that the host works beside it.
  bool is_on_host(const Chain& chain) const;
  void run_from(ChainTask* task, Worker& worker);

  const Region& region_;
  const std::span<const Dispatch> dispatches_;
  Workspace& workspace_;
  std::deque<ChainTask> tasks_;
  std::vector<Work*> roots_;
  Work* continuation_ = nullptr;
  alignas(64) std::atomic<int32_t> unfinished_{0};
};

}  // namespace oarlock
