#include "runtime/vm/chain_graph.h"

#include <algorithm>

#include "program/placement.h"

namespace oarlock {
namespace {

// A rough model of one core, in nanoseconds. It has only to tell clear cases apart.
constexpr double kNsPerKernel = 20;
constexpr double kNsPerFlop = 1.0 / 100;
constexpr double kNsPerByte = 1.0 / 40;
constexpr double kNsPerFanOut = 1500;  // A kernel's sharing its tiles, and its data changing cores.
constexpr double kNsPerChain = 150;
constexpr double kNsToGatherHelpers = 4000;
// The graph must promise to take at most this share of the serial order's time.
constexpr double kRequiredShare = 0.85;
// A chain this cheap is done by whoever makes it ready.
constexpr double kTinyChainNs = 1000;

bool spans_devices(const Region& region) {
  return std::ranges::any_of(
      region.steps, [&](const Step& step) { return step.device != region.steps[0].device; });
}

double cost_of(const Dispatch& dispatch) {
  if (dispatch.is_empty) return 0;
  return kNsPerKernel +
         std::max(dispatch.plan.flops * kNsPerFlop, dispatch.bytes_moved() * kNsPerByte);
}

}  // namespace

bool ChainGraph::may_help(const Region& region, int threads) {
  return region.chains.size() > 1 && (threads > 1 || spans_devices(region));
}

ChainGraph::ChainGraph(const Region& region, std::span<const Dispatch> dispatches,
                       Workspace& workspace)
    : region_(region), dispatches_(dispatches), workspace_(workspace) {
  for (const Chain& chain : region.chains) {
    tasks_.emplace_back(*this, chain);
    if (chain.predecessor_count == 0)
      roots_.insert(is_on_host(chain) ? roots_.end() : roots_.begin(), &tasks_.back());
  }
}

bool ChainGraph::is_on_host(const Chain& chain) const {
  return region_.steps[chain.steps[0]].device == kHost;
}

bool ChainGraph::plan() {
  const double threads = workspace_.environment.threads;
  double work = 0;
  double serial_time = 0;
  double critical_path = 0;
  for (ChainTask& task : tasks_) task.earliest_start = 0;
  for (ChainTask& task : tasks_) {
    double duration = 0;
    task.cost = 0;
    for (const int32_t step : task.chain.steps) {
      const double cost = cost_of(dispatches_[step]);
      task.cost += cost;
      duration += dispatches_[step].plan.parallel ? cost / threads + kNsPerFanOut : cost;
    }
    work += task.cost + kNsPerChain;
    serial_time += duration;
    const double end = task.earliest_start + duration + kNsPerChain;
    critical_path = std::max(critical_path, end);
    for (const int32_t next : task.chain.successors)
      tasks_[next].earliest_start = std::max(tasks_[next].earliest_start, end);
  }
  const double graph_time = std::max(critical_path, work / threads) + kNsToGatherHelpers;
  return graph_time < kRequiredShare * serial_time || spans_devices(region_);
}

void ChainGraph::launch(Worker& worker, Work& continuation) {
  continuation_ = &continuation;
  unfinished_.store(static_cast<int32_t>(tasks_.size()), std::memory_order_relaxed);
  for (ChainTask& task : tasks_) {
    task.waiting_for.store(task.chain.predecessor_count, std::memory_order_relaxed);
    task.is_submitted = false;
  }
  worker.team().post(roots_, worker);
}

void ChainGraph::run_from(ChainTask* task, Worker& worker) {
  Team& team = worker.team();
  constexpr size_t kMostKept = 8;
  SmallVector<ChainTask*, kMostKept> kept{task};
  while (!kept.empty()) {
    task = kept.back();
    kept.pop_back();
    if (!task->is_submitted && !worker.should_stop()) {
      task->is_submitted = true;
      task->done.arm(team, *task);
      Queue& queue = *workspace_.queues[region_.steps[task->chain.steps[0]].device];
      queue.submit({dispatches_, task->chain.steps, workspace_.strings}, worker, task->done);
      if (task->done.suspend()) continue;
    }
    // One successor stays here, where its inputs are in cache, and so do those not worth sending.
    for (const int32_t index : task->chain.successors) {
      ChainTask& next = tasks_[index];
      if (next.waiting_for.fetch_sub(1, std::memory_order_acq_rel) != 1) continue;
      const bool is_quick = next.cost < kTinyChainNs || !is_on_host(next.chain);
      if (kept.empty() || (is_quick && kept.size() < kMostKept)) {
        kept.push_back(&next);
      } else {
        team.post(next, &worker);
      }
    }
    // Unless this chain is the last or others are kept, the graph may be gone after this line.
    if (unfinished_.fetch_sub(1, std::memory_order_acq_rel) == 1)
      team.post(*continuation_, &worker);
  }
}

}  // namespace oarlock
