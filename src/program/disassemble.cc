#include "base/text.h"
#include "program/program.h"

namespace oarlock {
namespace {

std::string list(std::string_view prefix, const Indices& indices) {
  return join(indices, ", ", [&](int32_t index) { return fmt::format("{}{}", prefix, index); });
}

std::string constant_text(const Program& program, int32_t index) {
  const ProgramConstant& constant = program.constants[index];
  return fmt::format("c{} {}{} {}", index, name_of(constant.tensor.dtype()),
                     to_string(constant.tensor.shape()), constant.name);
}

std::string instruction_text(const Program& program, const Function& function,
                             const Instruction& i) {
  const auto registers = [&](int32_t index) { return list("r", function.lists[index]); };
  switch (i.opcode) {
    // clang-format off
    case Opcode::kLoadConstant: return fmt::format("r{} = load_constant {}", i.a, constant_text(program, i.b));
    case Opcode::kLoadGlobal: return fmt::format("r{} = load_global g{}", i.a, i.b);
    case Opcode::kStoreGlobal: return fmt::format("g{} = store r{}", i.a, i.b);
    case Opcode::kStoreConstant: return fmt::format("g{} = store {}", i.a, constant_text(program, i.b));
    case Opcode::kShare: return fmt::format("r{} = share r{}", i.a, i.b);
    case Opcode::kMove: return fmt::format("r{} = move r{}", i.a, i.b);
    case Opcode::kClear: return fmt::format("clear r{}", i.a);
    case Opcode::kSetSlot: return fmt::format("s{} = {}", i.a, i.b);
    case Opcode::kIncrement: return fmt::format("increment s{}", i.a);
    case Opcode::kSizeOf: return fmt::format("s{} = size_of r{}, axis {}", i.a, i.b, i.c);
    case Opcode::kReadElement: return fmt::format("s{} = read r{}[{}]", i.a, i.b, i.c);
    case Opcode::kReadScalar: return fmt::format("s{} = read r{}", i.a, i.b);
    case Opcode::kMakeScalar: return fmt::format("r{} = scalar s{}", i.a, i.b);
    case Opcode::kToDevice: return fmt::format("r{} = r{} on {}", i.a, i.b, program.devices[i.c]);
    case Opcode::kLaunch: return fmt::format("launch region {}", i.a);
    case Opcode::kCall: return fmt::format("r{} = call {}({})", i.a, program.strings[i.b], registers(i.c));
    case Opcode::kInvoke: return fmt::format("{} = invoke deferred {}({})", registers(i.a), i.b, registers(i.c));
    case Opcode::kJump: return fmt::format("jump {}", i.a);
    case Opcode::kJumpIfZero: return fmt::format("jump {} if s{} == 0", i.a, i.b);
    case Opcode::kJumpIfNotLess: return fmt::format("jump {} if s{} >= s{}", i.a, i.b, i.c);
    case Opcode::kFail: return fmt::format("fail \"{}\"", program.strings[i.a]);
    case Opcode::kReturn: return fmt::format("return {}", registers(i.a));
      // clang-format on
  }
  return {};
}

class RegionPrinter {
 public:
  RegionPrinter(const Program& program, const Region& region) : program_(program), region_(region) {
    for (const int64_t value : region.integers) integers_.push_back(std::to_string(value));
  }

  std::string print() {
    print_sizes();
    for (size_t index = 0; index < region_.tensors.size(); ++index) {
      const RegionTensor& tensor = region_.tensors[index];
      line(fmt::format("t{}: {}{} {}{}", index, name_of(tensor.dtype), sizes(tensor.shape),
                       place(tensor), on(tensor.device)));
    }
    for (size_t index = 0; index < region_.chains.size(); ++index) {
      const Chain& chain = region_.chains[index];
      line(fmt::format("chain {}{}, then [{}]:", index, on(region_.steps[chain.steps[0]].device),
                       join(chain.successors)));
      for (const int32_t step_index : chain.steps) {
        const Step& step = region_.steps[step_index];
        line(fmt::format("  {} = {}", list("t", step.outputs),
                         call(step.op, step.inputs, step.dims)));
      }
    }
    for (const Region::Export& out : region_.exports)
      line(fmt::format("r{} = t{}", out.target, out.tensor));
    return text_;
  }

 private:
  void line(const std::string& content) { text_ += "          " + content + "\n"; }

  std::string on(int32_t device) const {
    return device == kHost ? "" : " on " + program_.devices[device];
  }

  void print_sizes() {
    for (const Region::Symbol& symbol : region_.symbols)
      integers_[symbol.integer] = fmt::format("s{}", symbol.slot);
    for (const SizeInstruction& i : region_.size_code) {
      integers_[i.target] = fmt::format("i{}", i.target);
      line(fmt::format("i{} = {}({}, {}{})", i.target, name_of(i.op), integers_[i.a],
                       integers_[i.b], i.op == DimOp::kSelect ? ", " + integers_[i.c] : ""));
    }
    for (const SizeCheck& check : region_.checks) {
      line(fmt::format("check {} \"{}\"", integers_[check.holds], check.message));
    }
  }

  std::string sizes(const Indices& indices) const {
    return "[" + join(indices, ", ", [&](int32_t index) { return integers_[index]; }) + "]";
  }

  std::string call(const Operation& op, const Indices& inputs, const Indices& dims) const {
    std::string text = fmt::format("{}({})", op.primitive->name, list("t", inputs));
    if (!op.attributes.entries().empty()) text += " " + to_string(op.attributes);
    return dims.empty() ? text : text + " dims=" + sizes(dims);
  }

  std::string place(const RegionTensor& tensor) const {
    if (tensor.storage == Storage::kRegister) return fmt::format("in r{}", tensor.index);
    if (tensor.storage == Storage::kGlobal) return fmt::format("in g{}", tensor.index);
    if (tensor.storage == Storage::kArena) return fmt::format("in block {}", tensor.index);
    if (tensor.storage == Storage::kOwned) return "in its own buffer";
    const View& view = region_.views[tensor.index];
    return "= " + call(view.op, {view.input}, view.dims);
  }

  const Program& program_;
  const Region& region_;
  std::vector<std::string> integers_;
  std::string text_;
};

std::string function_text(const Program& program, std::string_view name, const Function& function) {
  if (function.code.empty()) return {};
  std::string text =
      fmt::format("function {}: {} parameters, {} registers, {} slots\n", name,
                  function.parameter_count, function.register_count, function.slot_count);
  for (size_t index = 0; index < function.code.size(); ++index) {
    const Instruction& instruction = function.code[index];
    text += fmt::format("{:6}  {}", index, instruction_text(program, function, instruction));
    text.replace(text.find_last_not_of(' ') + 1, std::string::npos, "\n");
    if (instruction.opcode == Opcode::kLaunch)
      text += RegionPrinter(program, function.regions[instruction.a]).print();
  }
  return text + "\n";
}

}  // namespace

std::string disassemble(const Program& program) {
  return function_text(program, "prepare", program.prepare) +
         function_text(program, "main", program.main) +
         function_text(program, "general", program.general);
}

}  // namespace oarlock
