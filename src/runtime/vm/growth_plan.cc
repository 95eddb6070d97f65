#include "runtime/vm/growth_plan.h"

#include <algorithm>
#include <unordered_set>

#include "program/check_operation.h"
#include "program/primitives/movement.h"

namespace oarlock {
namespace {

// Whether an integer of the region is the constant 1.
bool is_one(const Region& region, int32_t integer) {
  return region.integers[integer] == 1 &&
         std::ranges::count(region.symbols, integer, &Region::Symbol::integer) == 0 &&
         std::ranges::count(region.size_code, integer, &SizeInstruction::target) == 0;
}

// The reshapes of a concatenation that leave the axes before its own as they are, but for ones.
std::vector<GrowthPlan::Reshaped> reshapes_of(const Region& region, const Step& concat) {
  std::vector<GrowthPlan::Reshaped> found;
  const Indices& from = region.tensors[concat.outputs[0]].shape;
  const int64_t leading = concat.op.attributes.integer("axis");
  for (int32_t t = concat.outputs[0] + 1; t < std::ssize(region.tensors); ++t) {
    const RegionTensor& tensor = region.tensors[t];
    if (tensor.storage != Storage::kView || region.views[tensor.index].input != concat.outputs[0] ||
        !region.views[tensor.index].op.is(prim::kReshape)) {
      continue;
    }
    int kept = 0;
    int axis = 0;
    while (kept < leading) {
      const bool has_axis = axis < std::ssize(tensor.shape);
      if (has_axis && tensor.shape[axis] == from[kept]) {
        ++kept;
        ++axis;
      } else if (is_one(region, from[kept])) {
        ++kept;
      } else if (has_axis && is_one(region, tensor.shape[axis])) {
        ++axis;
      } else {
        break;
      }
    }
    if (kept == leading) found.push_back({t, axis});
  }
  return found;
}

// The register that the step appends to, if it has the form of a cache. Otherwise -1.
int32_t past_register(const Region& region, const Step& step) {
  if (!step.op.is(prim::kConcat) || step.inputs.size() < 2) return -1;
  const RegionTensor& present = region.tensors[step.outputs[0]];
  const RegionTensor* past = &region.tensors[step.inputs[0]];
  if (past->storage == Storage::kView && region.views[past->index].op.is(prim::kSlice))
    past = &region.tensors[region.views[past->index].input];
  if (past->storage != Storage::kRegister || present.storage != Storage::kOwned ||
      present.dtype == DType::kString || step.inputs[0] > step.outputs[0]) {
    return -1;
  }
  const int32_t length = past->shape[step.op.attributes.integer("axis")];
  const bool varies = std::ranges::count(region.symbols, length, &Region::Symbol::integer) > 0;
  return varies ? past->index : -1;
}

// For each tensor that is no view: whether the region reads it only through any strides, and passes
// on no more than the whole of what it has computed itself.
std::vector<bool> find_tolerant_tensors(const Region& region) {
  std::vector<bool> tolerant(region.tensors.size(), true);
  const auto refuse = [&](int32_t tensor) { tolerant[region.tensors[tensor].root] = false; };
  std::vector<bool> keeps_lines(region.tensors.size());
  for (const Step& step : region.steps) {
    if (past_register(region, step) < 0) continue;
    for (const GrowthPlan::Reshaped& reshaped : reshapes_of(region, step))
      keeps_lines[reshaped.tensor] = true;
  }
  for (int32_t t = 0; t < std::ssize(region.tensors); ++t) {
    const RegionTensor& tensor = region.tensors[t];
    if (tensor.storage == Storage::kView && !keeps_lines[t] &&
        !region.views[tensor.index].op.primitive->takes_strides(0)) {
      refuse(t);
    }
  }
  for (const Step& step : region.steps) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (!takes_strided_input(step.op, i)) refuse(step.inputs[i]);
    }
  }
  for (const Region::Export& out : region.exports) {
    if (region.tensors[out.tensor].storage != Storage::kOwned) refuse(out.tensor);
  }
  return tolerant;
}

// How values pass from register to register, in whatever order the code runs.
class Flow {
 public:
  Flow(const Function& function, const std::vector<std::vector<bool>>& tolerant)
      : targets_(function.register_count),
        sources_(function.register_count),
        results_(function.register_count) {
    Indices dense;
    for (const Instruction& instruction : function.code) note(function, instruction, dense);
    for (size_t i = 0; i < function.regions.size(); ++i) {
      const std::vector<RegionTensor>& tensors = function.regions[i].tensors;
      for (size_t t = 0; t < tensors.size(); ++t) {
        if (tensors[t].storage == Storage::kRegister && !tolerant[i][t])
          dense.push_back(tensors[t].index);
      }
    }
    must_be_dense_ = reach(dense, sources_);
  }

  using Registers = std::unordered_set<int32_t>;

  // Both include where they start.
  Registers before(int32_t start) const { return reach({start}, sources_); }
  Registers after(const Indices& starts) const { return reach(starts, targets_); }
  bool takes_gaps(int32_t index) const { return !must_be_dense_.contains(index); }
  const Indices& results_in(int32_t index) const { return results_[index]; }

 private:
  void note(const Function& function, const Instruction& i, Indices& dense) {
    switch (i.opcode) {
      case Opcode::kShare:
      case Opcode::kMove:
      case Opcode::kToDevice:
        targets_[i.b].push_back(i.a);
        sources_[i.a].push_back(i.b);
        break;
      case Opcode::kStoreGlobal:
      case Opcode::kReadElement:
      case Opcode::kReadScalar:
        dense.push_back(i.b);
        break;
      case Opcode::kCall:
      case Opcode::kInvoke:
        dense.insert(dense.end(), function.lists[i.c].begin(), function.lists[i.c].end());
        break;
      case Opcode::kReturn:
        for (int32_t result = 0; result < std::ssize(function.lists[i.a]); ++result)
          results_[function.lists[i.a][result]].push_back(result);
        break;
      // These read no elements of a register. All are listed, so that a new one is not overlooked.
      case Opcode::kLoadConstant:
      case Opcode::kLoadGlobal:
      case Opcode::kStoreConstant:
      case Opcode::kClear:
      case Opcode::kSetSlot:
      case Opcode::kIncrement:
      case Opcode::kSizeOf:
      case Opcode::kMakeScalar:
      case Opcode::kLaunch:
      case Opcode::kJump:
      case Opcode::kJumpIfZero:
      case Opcode::kJumpIfNotLess:
      case Opcode::kFail:
        break;
    }
  }

  static Registers reach(Indices pending, const std::vector<Indices>& edges) {
    Registers seen;
    while (!pending.empty()) {
      const int32_t next = pending.back();
      pending.pop_back();
      if (seen.insert(next).second)
        pending.insert(pending.end(), edges[next].begin(), edges[next].end());
    }
    return seen;
  }

  std::vector<Indices> targets_;
  std::vector<Indices> sources_;
  std::vector<Indices> results_;
  Registers must_be_dense_;
};

bool has_candidate(const Region& region) {
  return std::ranges::any_of(region.steps,
                             [&](const Step& step) { return past_register(region, step) >= 0; });
}

Indices registers_of(const Region& region, int32_t tensor) {
  Indices registers;
  for (const Region::Export& out : region.exports) {
    if (out.tensor == tensor) registers.push_back(out.target);
  }
  return registers;
}

}  // namespace

GrowthPlan::GrowthPlan(const Function& function)
    : parameter_takes_gaps(function.parameter_count), regions(function.regions.size()) {
  if (std::ranges::none_of(function.regions, has_candidate)) return;
  std::vector<std::vector<bool>> tolerant;
  for (const Region& region : function.regions) tolerant.push_back(find_tolerant_tensors(region));
  const Flow flow(function, tolerant);
  const auto takes_gaps = [&](int32_t index) { return flow.takes_gaps(index); };

  Indices entries;  // The registers in which tensors with gaps first appear.
  for (size_t i = 0; i < regions.size(); ++i) {
    const Region& region = function.regions[i];
    for (int32_t index = 0; index < std::ssize(region.steps); ++index) {
      const Step& step = region.steps[index];
      const int32_t past = past_register(region, step);
      if (past < 0 || !tolerant[i][step.outputs[0]]) continue;
      const Indices present = registers_of(region, step.outputs[0]);
      Cache cache{index,
                  static_cast<int>(step.op.attributes.integer("axis")),
                  {},
                  reshapes_of(region, step)};
      for (const int32_t later : flow.after(present))
        std::ranges::copy(flow.results_in(later), std::back_inserter(cache.results));
      if (cache.results.empty() || !std::ranges::all_of(present, takes_gaps)) continue;
      const size_t entry_count = entries.size();
      for (const int32_t earlier : flow.before(past)) {
        if (earlier >= function.parameter_count || !takes_gaps(earlier)) continue;
        parameter_takes_gaps[earlier] = true;
        entries.push_back(earlier);
      }
      if (entries.size() == entry_count) continue;
      entries.insert(entries.end(), present.begin(), present.end());
      regions[i].caches.push_back(std::move(cache));
    }
  }
  const Flow::Registers gapped = flow.after(entries);
  for (size_t i = 0; i < regions.size(); ++i) {
    const std::vector<RegionTensor>& tensors = function.regions[i].tensors;
    for (int32_t t = 0; t < std::ssize(tensors); ++t) {
      if (tensors[t].storage == Storage::kRegister && gapped.contains(tensors[t].index))
        regions[i].gapped_inputs.push_back(t);
    }
  }
}

}  // namespace oarlock
