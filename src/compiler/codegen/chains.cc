#include "compiler/codegen/chains.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "program/placement.h"

namespace oarlock::codegen {
namespace {

class ChainFormer {
 public:
  ChainFormer(Region& region, std::span<const Indices> predecessors)
      : region_(region), predecessors_(predecessors), facts_(region.steps.size()) {}

  void run() {
    survey();
    // An order in which every step, and so every chain, comes after those that it waits for.
    Indices order(facts_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t step) {
      return std::pair(facts_[step].level, device_of(step) != kHost && !facts_[step].is_awaited);
    });
    for (const int32_t step : order) add(step);
    for (Chain& chain : region_.chains) link(chain);
  }

 private:
  struct Facts {
    int32_t level = 0;  // The most changes of device on any path to it.
    int32_t successor_count = 0;
    bool is_awaited = false;  // Another device waits for it, or for what follows it at its level.
    int32_t chain = -1;
  };

  int32_t device_of(int32_t step) const { return region_.steps[step].device; }

  void survey() {
    for (int32_t step = 0; step < std::ssize(facts_); ++step) {
      for (const int32_t earlier : predecessors_[step]) {
        const int32_t change = device_of(earlier) != device_of(step) ? 1 : 0;
        facts_[step].level = std::max(facts_[step].level, facts_[earlier].level + change);
        ++facts_[earlier].successor_count;
      }
    }
    for (auto step = static_cast<int32_t>(facts_.size()); step-- > 0;) {
      for (const int32_t earlier : predecessors_[step]) {
        facts_[earlier].is_awaited |=
            device_of(earlier) != device_of(step) ||
            (facts_[step].is_awaited && facts_[earlier].level == facts_[step].level);
      }
    }
  }

  int32_t new_chain() {
    region_.chains.emplace_back();
    return static_cast<int32_t>(region_.chains.size() - 1);
  }

  int32_t host_chain(int32_t step) {
    const Indices& earlier = predecessors_[step];
    const bool continues = earlier.size() == 1 && facts_[earlier[0]].successor_count == 1 &&
                           device_of(earlier[0]) == kHost;
    return continues ? facts_[earlier[0]].chain : new_chain();
  }

  int32_t device_chain(int32_t step) {
    const Facts& facts = facts_[step];
    auto& [awaited, rest] =
        groups_.try_emplace({device_of(step), facts.level}, -1, -1).first->second;
    int32_t& chain = facts.is_awaited ? awaited : rest;
    if (chain >= 0) return chain;
    chain = new_chain();
    // What others wait for goes into the queue first.
    if (!facts.is_awaited && awaited >= 0) region_.chains[awaited].successors.push_back(chain);
    return chain;
  }

  void add(int32_t step) {
    const int32_t chain = device_of(step) == kHost ? host_chain(step) : device_chain(step);
    facts_[step].chain = chain;
    region_.chains[chain].steps.push_back(step);
    for (const int32_t earlier : predecessors_[step]) {
      if (facts_[earlier].chain != chain)
        region_.chains[facts_[earlier].chain].successors.push_back(chain);
    }
  }

  // The successor that comes last is started first, and submitting to a device takes no time.
  void link(Chain& chain) {
    Indices& successors = chain.successors;
    std::ranges::sort(successors, {}, [&](int32_t index) {
      return std::pair(device_of(region_.chains[index].steps[0]) != kHost, index);
    });
    successors.erase(std::unique(successors.begin(), successors.end()), successors.end());
    for (const int32_t index : successors) ++region_.chains[index].predecessor_count;
  }

  Region& region_;
  std::span<const Indices> predecessors_;
  std::vector<Facts> facts_;
  // By device and level: the chain that others wait for, and the chain of the rest.
  std::map<std::pair<int32_t, int32_t>, std::pair<int32_t, int32_t>> groups_;
};

}  // namespace

void form_chains(Region& region, std::span<const Indices> predecessors) {
  ChainFormer(region, predecessors).run();
}

}  // namespace oarlock::codegen
