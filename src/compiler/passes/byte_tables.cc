// However many steps lead from one 8-bit tensor to another, there are only 256 results.
#include <algorithm>
#include <numeric>

#include "compiler/ir/byte_products.h"
#include "compiler/passes/integer_convs.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"

namespace oarlock::passes {
namespace {

// A lookup must save this many, which a Relu or a change of sign does not have.
constexpr size_t kFewestInstructions = 7;

Val every_code(ir::Builder& b, DType dtype) {
  Ints codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  return b.cast(b.constant(Tensor::from_ints(DType::kUInt8, {256}, codes)), dtype);
}

bool is_single_constant(Val value) { return value->is_static && value->type.count() == 1; }

// Instruction `result` of the program, as a Map of only the inputs that it needs.
Val build_part(ir::Builder& b, ScalarProgram program, int32_t result, const Vals& inputs) {
  program.finish(result);
  Vals needed;
  for (ScalarInstruction& instruction : program.code) {
    if (instruction.op != ScalarOp::kInput) continue;
    needed.push_back(inputs[std::exchange(instruction.immediate, needed.size())]);
  }
  return b.map(std::move(program), std::move(needed));
}

// The last instruction that gives 8 bits from `codes` and constants alone.
int32_t last_function_of(Val codes, const Node& map) {
  const std::vector<ScalarInstruction>& code = map.attributes().program("program").code;
  std::vector<bool> reads_codes(code.size());
  std::vector<bool> reads_others(code.size());
  int32_t last = 0;
  for (int32_t index = 0; index < std::ssize(code); ++index) {
    const ScalarInstruction& instruction = code[index];
    Val input = instruction.op == ScalarOp::kInput ? map.inputs[instruction.immediate] : nullptr;
    bool own = input == codes;
    bool others = input && !own && !is_single_constant(input);
    for (const int32_t operand : std::span(instruction.operands).first(arity_of(instruction.op))) {
      own = own || reads_codes[operand];
      others = others || reads_others[operand];
    }
    reads_codes[index] = own;
    reads_others[index] = others;
    if (own && !others && prim::is_byte(instruction.dtype)) last = index;
  }
  return last;
}

// What follows the 8-bit result, such as its dequantising, remains a Map.
Val tabulate_input(ir::Builder& b, const Node& map, Val codes) {
  const ScalarProgram& program = map.attributes().program("program");
  const int32_t looked_up = last_function_of(codes, map);
  const auto result = static_cast<int32_t>(program.code.size() - 1);
  ScalarProgram rest = program;
  rest.code[looked_up] = {ScalarOp::kInput, program.code[looked_up].dtype, {}, map.inputs.size()};
  rest.finish(result);
  if (rest.code.size() + kFewestInstructions > program.code.size()) return nullptr;

  Vals inputs = map.inputs;
  for (Val& input : inputs) {
    if (is_single_constant(input)) input = b.reshape(input, {});
  }
  Vals of_table = inputs;
  std::ranges::replace(of_table, codes, every_code(b, codes->dtype()));
  inputs.push_back(
      b.apply(prim::kByteLookup, {codes, build_part(b, program, looked_up, of_table)}));
  if (looked_up == result) return inputs.back();
  return build_part(b, rest, static_cast<int32_t>(rest.code.size() - 1), inputs);
}

Val tabulate(Rewriter& rewriter, Node& node) {
  if (!node.is(prim::kMap) || !ir::builds_for_cpu(rewriter.b)) return nullptr;
  for (Val input : node.inputs) {
    if (input->is_static || !prim::is_byte(input->dtype()) ||
        input->shape() != node.output()->shape() ||
        node.attributes().program("program").may_fail()) {
      continue;
    }
    if (Val tabulated = tabulate_input(rewriter.b, node, input)) return tabulated;
  }
  return nullptr;
}

}  // namespace

void tabulate_byte_maps(ir::Module& module) { Rewriter::run(module, &tabulate); }

}  // namespace oarlock::passes
