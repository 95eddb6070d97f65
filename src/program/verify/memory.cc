// Who writes what, where, and in which order.
#include <algorithm>
#include <bitset>
#include <unordered_set>

#include "program/primitives/placement.h"
#include "program/verify/regions.h"
#include "program/verify/require.h"

namespace oarlock::verifier {
namespace {

// Two steps or chains, of which the first must have finished when the second starts.
using Precedence = std::pair<int32_t, int32_t>;

void check_devices(const Region& region, const Program& program) {
  for (const RegionTensor& tensor : region.tensors) {
    int32_t home = region.tensors[tensor.root].device;
    if (tensor.storage == Storage::kGlobal) home = program.globals[tensor.index].device;
    if (tensor.storage == Storage::kArena) home = region.block_devices[tensor.index];
    require(tensor.device == home && (tensor.dtype != DType::kString || home == kHost),
            "a tensor is on the wrong device");
  }
  for (const Step& step : region.steps) {
    const auto count_on = [&](int32_t device) {
      const auto is_there = [&](int32_t tensor) { return region.tensors[tensor].device == device; };
      return static_cast<size_t>(std::ranges::count_if(step.inputs, is_there) +
                                 std::ranges::count_if(step.outputs, is_there));
    };
    require(step.op.is(prim::kDeviceCopy)
                ? step.device != kHost && count_on(step.device) == 1 && count_on(kHost) == 1
                : count_on(step.device) == step.inputs.size() + step.outputs.size(),
            "an operand is not on the device of its step");
  }
}

// Exports are assigned before the kernels run.
void check_exports(const Region& region, const Indices& writers) {
  std::unordered_set<int32_t> registers;
  for (const RegionTensor& tensor : region.tensors) {
    if (tensor.storage == Storage::kRegister) registers.insert(tensor.index);
  }
  for (const Region::Export& out : region.exports) {
    require(!registers.contains(out.target), "a region overwrites its own input");
    const int32_t root = region.tensors[out.tensor].root;
    require(region.tensors[root].storage != Storage::kOwned || writers[root] >= 0,
            "a result is never written");
  }
}

// A reader follows the writer, and a block's next writer follows all who used it.
std::vector<Precedence> find_precedences(const Region& region, Indices& writers) {
  std::vector<Precedence> precedences;
  std::vector<Indices> users(region.block_devices.size());
  for (int32_t index = 0; index < std::ssize(region.steps); ++index) {
    for (const int32_t input : region.steps[index].inputs) {
      const int32_t root = region.tensors[input].root;
      if (writers[root] >= 0) precedences.emplace_back(writers[root], index);
      if (region.tensors[root].storage == Storage::kArena)
        users[region.tensors[root].index].push_back(index);
    }
    for (const int32_t output : region.steps[index].outputs) {
      require(std::exchange(writers[output], index) < 0, "a tensor is written twice");
      if (region.tensors[output].storage != Storage::kArena) continue;
      for (const int32_t user : std::exchange(users[region.tensors[output].index], {index})) {
        require(user != index, "two operands of a step share their memory");
        precedences.emplace_back(user, index);
      }
    }
  }
  return precedences;
}

// Leaves those that neither one chain nor one edge settles, as precedences of chains, in order.
std::vector<Precedence> between_distant_chains(const Region& region,
                                               const std::vector<Precedence>& of_steps) {
  Indices chain_of(region.steps.size());
  std::vector<Precedence> edges;
  for (int32_t index = 0; index < std::ssize(region.chains); ++index) {
    const Chain& chain = region.chains[index];
    require(std::ranges::is_sorted(chain.steps), "a chain's steps are out of order");
    for (const int32_t step : chain.steps) {
      require(region.steps[step].device == region.steps[chain.steps[0]].device,
              "a chain spans devices");
      chain_of[step] = index;
    }
    for (const int32_t successor : chain.successors) edges.emplace_back(index, successor);
  }
  std::ranges::sort(edges);
  std::vector<Precedence> distant;
  for (const auto& [earlier, later] : of_steps) {
    const Precedence chains{chain_of[earlier], chain_of[later]};
    require(chains.first <= chains.second, "two steps would race");
    if (chains.first != chains.second && !std::ranges::binary_search(edges, chains))
      distant.push_back(chains);
  }
  std::ranges::sort(distant);
  return distant;
}

// Follows the edges from a window of chains at a time, as far as any of them has to reach.
void check_paths(const Region& region, std::span<const Precedence> wanted) {
  constexpr int32_t kWindow = 512;
  std::vector<std::bitset<kWindow>> reached_from;
  while (!wanted.empty()) {
    const int32_t first = wanted[0].first;
    size_t count = 0;
    int32_t last = first;
    for (; count < wanted.size() && wanted[count].first - first < kWindow; ++count)
      last = std::max(last, wanted[count].second);
    reached_from.assign(last - first + 1, {});
    for (int32_t chain = first; chain < last; ++chain) {
      if (chain - first < kWindow) reached_from[chain - first].set(chain - first);
      for (const int32_t successor : region.chains[chain].successors) {
        if (successor <= last) reached_from[successor - first] |= reached_from[chain - first];
      }
    }
    for (const auto& [earlier, later] : wanted.first(count))
      require(reached_from[later - first][earlier - first], "two steps would race");
    wanted = wanted.subspan(count);
  }
}

}  // namespace

void check_memory(const Region& region, const Program& program) {
  check_devices(region, program);
  Indices writers(region.tensors.size(), -1);
  const std::vector<Precedence> precedences = find_precedences(region, writers);
  check_exports(region, writers);
  check_paths(region, between_distant_chains(region, precedences));
}

}  // namespace oarlock::verifier
