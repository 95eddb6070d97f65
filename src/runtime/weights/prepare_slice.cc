#include "runtime/weights/prepare_slice.h"

#include <algorithm>

namespace oarlock {
namespace {

// All that code generation puts in `prepare`.
bool is_understood(const Instruction& instruction) {
  constexpr Opcode kOpcodes[] = {Opcode::kLoadConstant, Opcode::kLaunch,        Opcode::kClear,
                                 Opcode::kStoreGlobal,  Opcode::kStoreConstant, Opcode::kReturn};
  return std::ranges::count(kOpcodes, instruction.opcode) != 0;
}

// Tensor by tensor: a region may also export an intermediate that no changed weight reaches.
void follow(const Region& region, const std::vector<bool>& globals, std::vector<bool>& registers) {
  std::vector<bool> reached(region.tensors.size());
  for (size_t i = 0; i < reached.size(); ++i) {
    const RegionTensor& tensor = region.tensors[i];
    if (tensor.storage == Storage::kRegister) reached[i] = registers[tensor.index];
    if (tensor.storage == Storage::kGlobal) reached[i] = globals[tensor.index];
  }
  const auto is_reached = [&](int32_t tensor) -> bool {
    return reached[region.tensors[tensor].root];
  };
  for (const Step& step : region.steps) {
    if (std::ranges::none_of(step.inputs, is_reached)) continue;
    for (const int32_t output : step.outputs) reached[region.tensors[output].root] = true;
  }
  for (const Region::Export& out : region.exports) registers[out.target] = is_reached(out.tensor);
}

std::vector<bool> find_stale_globals(const Program& program, const WeightNames& weights) {
  std::vector<bool> globals(program.globals.size());
  std::vector<bool> registers(program.prepare.register_count);
  for (const Instruction& i : program.prepare.code) {
    if (i.opcode == Opcode::kLoadConstant)
      registers[i.a] = weights.contains(program.constants[i.b].name);
    if (i.opcode == Opcode::kStoreConstant)
      globals[i.a] = weights.contains(program.constants[i.b].name);
    if (i.opcode == Opcode::kStoreGlobal) globals[i.a] = registers[i.b];
    if (i.opcode == Opcode::kLaunch) follow(program.prepare.regions[i.a], globals, registers);
  }
  return globals;
}

// Goes through `prepare` backwards, keeping what the stale globals need.
class Slicer {
 public:
  Slicer(const Function& prepare, const std::vector<bool>& stale)
      : prepare_(prepare), stale_(stale), is_needed_(prepare.register_count) {}

  Function run() {
    Function slice{0, prepare_.register_count, prepare_.slot_count, {}, prepare_.lists, {}};
    for (auto i = prepare_.code.rbegin(); i != prepare_.code.rend(); ++i) {
      if (!keeps(*i)) continue;
      Instruction& kept = slice.code.emplace_back(*i);
      if (kept.opcode != Opcode::kLaunch) continue;
      slice.regions.push_back(prepare_.regions[kept.a]);
      kept.a = static_cast<int32_t>(slice.regions.size() - 1);
    }
    std::ranges::reverse(slice.code);
    return slice;
  }

 private:
  bool supplies(int32_t target) {
    const bool was_needed = is_needed_[target];
    is_needed_[target] = false;
    return was_needed;
  }

  bool keeps(const Instruction& i) {
    switch (i.opcode) {
      case Opcode::kLoadConstant:
        return supplies(i.a);
      case Opcode::kLaunch:
        return keeps(prepare_.regions[i.a]);
      case Opcode::kStoreGlobal:
        if (stale_[i.a]) is_needed_[i.b] = true;
        return stale_[i.a];
      case Opcode::kStoreConstant:
        return stale_[i.a];
      default:
        return true;
    }
  }

  bool keeps(const Region& region) {
    bool is_needed = false;
    for (const Region::Export& out : region.exports) is_needed |= supplies(out.target);
    if (!is_needed) return false;
    for (const RegionTensor& tensor : region.tensors) {
      if (tensor.storage == Storage::kRegister) is_needed_[tensor.index] = true;
    }
    return true;
  }

  const Function& prepare_;
  const std::vector<bool>& stale_;
  std::vector<bool> is_needed_;  // By a later instruction that is kept; for each register.
};

}  // namespace

PrepareSlice slice_prepare(const Program& program, const WeightNames& weights) {
  PrepareSlice slice;
  std::vector<bool> stale(program.globals.size(), true);
  if (std::ranges::all_of(program.prepare.code, is_understood)) {
    stale = find_stale_globals(program, weights);
    slice.function = Slicer(program.prepare, stale).run();
  } else {
    slice.function = program.prepare;
  }
  for (int32_t global = 0; global < std::ssize(stale); ++global) {
    if (stale[global]) slice.globals.push_back(global);
  }
  return slice;
}

}  // namespace oarlock
