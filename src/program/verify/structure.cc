// Indices, jumps and the serial order: the part that is cheap enough for every program.
#include <algorithm>

#include "program/program.h"
#include "program/verify/require.h"

namespace oarlock {
namespace {

using namespace verifier;

class FunctionVerifier {
 public:
  FunctionVerifier(const Program& program, const Function& function)
      : program_(program), function_(function) {}

  void run() const {
    if (function_.code.empty()) return;
    require(function_.parameter_count <= function_.register_count, "too few registers");
    require(function_.code.back().opcode == Opcode::kReturn, "a function does not return");
    for (const Indices& list : function_.lists)
      require_all_below(list, function_.register_count, "register");
    for (const Instruction& instruction : function_.code) check(instruction);
    for (const Region& region : function_.regions) {
      check_sizes(region);
      check_tensors(region);
      check_steps(region);
      check_chains(region);
    }
  }

 private:
  // What operands a, b and c of an opcode are: a letter each, as check_operand() reads them.
  static std::string_view operand_kinds(Opcode opcode) {
    // In the order of Opcode.
    constexpr std::string_view kKinds[] = {"rc",  "rg", "gr", "gc",  "rr", "rr",  "r", "s",
                                           "s",   "sr", "sr", "sr",  "rs", "rrD", "R", "rtl",
                                           "ldl", "j",  "js", "jss", "t",  "l"};
    static_assert(std::size(kKinds) == static_cast<size_t>(Opcode::kReturn) + 1);
    require(opcode <= Opcode::kReturn, "unknown opcode");
    return kKinds[static_cast<size_t>(opcode)];
  }

  void check_operand(char kind, int32_t index) const {
    switch (kind) {
      // clang-format off
      case 'r': return require_below(index, function_.register_count, "register");
      case 's': return require_below(index, function_.slot_count, "slot");
      case 'c': return require_below(index, program_.constants.size(), "constant");
      case 'g': return require_below(index, program_.globals.size(), "global");
      case 'R': return require_below(index, function_.regions.size(), "region");
      case 't': return require_below(index, program_.strings.size(), "string");
      case 'l': return require_below(index, function_.lists.size(), "list");
      case 'D': return require_below(index, program_.devices.size(), "device");
      case 'd': return require_below(index, program_.deferred.size(), "deferred graph");
      default: return require_below(index, function_.code.size(), "instruction");
        // clang-format on
    }
  }

  void check_source(int32_t source) const {
    if (source != -1) require_below(source, program_.source_names.size(), "node");
  }

  void check(const Instruction& instruction) const {
    const int32_t operands[] = {instruction.a, instruction.b, instruction.c};
    const std::string_view kinds = operand_kinds(instruction.opcode);
    for (size_t i = 0; i < kinds.size(); ++i) check_operand(kinds[i], operands[i]);
    check_source(instruction.source);
    const bool stores =
        instruction.opcode == Opcode::kStoreGlobal || instruction.opcode == Opcode::kStoreConstant;
    require(!stores || &function_ == &program_.prepare, "only 'prepare' may store globals");
  }

  void check_sizes(const Region& region) const {
    const size_t count = region.integers.size();
    for (const Region::Symbol& symbol : region.symbols) {
      check_operand('s', symbol.slot);
      require_below(symbol.integer, count, "integer");
    }
    for (const SizeInstruction& i : region.size_code)
      require_all_below({i.target, i.a, i.b, i.c}, count, "integer");
    for (const SizeCheck& check : region.checks) {
      require_all_below({check.holds, check.a, check.b}, count, "integer");
      check_source(check.source);
    }
  }

  void check_tensors(const Region& region) const {
    require_all_below(region.block_devices, program_.devices.size(), "device");
    for (size_t index = 0; index < region.tensors.size(); ++index) {
      const RegionTensor& tensor = region.tensors[index];
      require_all_below(tensor.shape, region.integers.size(), "integer");
      require_below(tensor.device, program_.devices.size(), "device");
      check_source(tensor.source);
      auto root = static_cast<int32_t>(index);
      if (tensor.storage == Storage::kRegister) check_operand('r', tensor.index);
      if (tensor.storage == Storage::kGlobal) check_operand('g', tensor.index);
      if (tensor.storage == Storage::kArena)
        require_below(tensor.index, region.block_devices.size(), "block");
      if (tensor.storage == Storage::kView) {
        require_below(tensor.index, region.views.size(), "view");
        const View& view = region.views[tensor.index];
        require_below(view.input, index, "earlier tensor");
        require_all_below(view.dims, region.integers.size(), "integer");
        root = region.tensors[view.input].root;
      }
      require(tensor.root == root, "a tensor has the wrong root");
    }
    for (const Region::Export& out : region.exports) {
      check_operand('r', out.target);
      require_below(out.tensor, region.tensors.size(), "tensor");
      require(region.tensors[region.tensors[out.tensor].root].storage != Storage::kArena,
              "an arena tensor outlives its launch");
    }
  }

  // Replays the serial order: a tensor must be written before it is read, and its block must not
  // have passed to another in between.
  void check_steps(const Region& region) const {
    std::vector<bool> written(region.tensors.size());
    Indices occupant(region.block_devices.size(), -1);
    for (const Step& step : region.steps) {
      require_all_below(step.inputs, region.tensors.size(), "tensor");
      require_all_below(step.outputs, region.tensors.size(), "tensor");
      require_all_below(step.dims, region.integers.size(), "integer");
      require_all_below(step.sources, program_.source_names.size(), "node");
      require_below(step.device, program_.devices.size(), "device");
      for (const int32_t output : step.outputs) {
        const RegionTensor& tensor = region.tensors[output];
        require(tensor.storage == Storage::kArena || tensor.storage == Storage::kOwned,
                "a kernel writes to an input");
        if (tensor.storage == Storage::kArena) occupant[tensor.index] = output;
      }
      for (const int32_t input : step.inputs) {
        const int32_t root = region.tensors[input].root;
        const RegionTensor& tensor = region.tensors[root];
        const bool is_input =
            tensor.storage == Storage::kRegister || tensor.storage == Storage::kGlobal;
        require(is_input || written[root], "a tensor is read before it is written");
        require(tensor.storage != Storage::kArena || occupant[tensor.index] == root,
                "a tensor is overwritten while it is live");
      }
      for (const int32_t output : step.outputs) written[output] = true;
    }
  }

  static void check_chains(const Region& region) {
    Indices predecessors(region.chains.size());
    Indices appearances(region.steps.size());
    for (size_t index = 0; index < region.chains.size(); ++index) {
      const Chain& chain = region.chains[index];
      require(chain.predecessor_count == predecessors[index], "a chain would never start");
      require(!chain.steps.empty(), "a chain is empty");
      require_all_below(chain.steps, region.steps.size(), "step");
      require_all_below(chain.successors, region.chains.size(), "chain");
      for (const int32_t step : chain.steps) ++appearances[step];
      for (const int32_t successor : chain.successors) {
        require(static_cast<size_t>(successor) > index, "the chains are out of order");
        ++predecessors[successor];
      }
    }
    require(std::ranges::count(appearances, 1) == std::ssize(appearances),
            "a step is not in exactly one chain");
  }

  const Program& program_;
  const Function& function_;
};

}  // namespace

void verify(const Program& program) {
  require(!program.prepare.code.empty() && !program.main.code.empty(), "a function is missing");
  for (const Function* function : {&program.prepare, &program.main, &program.general}) {
    FunctionVerifier(program, *function).run();
  }
}

}  // namespace oarlock
