#include "program/scalar_program.h"

#include <algorithm>

#include "base/element.h"
#include "base/text.h"

namespace oarlock {
namespace {

enum Domain : uint8_t {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kStrings = 8,
  kNarrow = 16,
  kNumbers = kFloats | kIntegers,
  kNumeric = kNumbers | kBools | kNarrow,
  kEverything = kNumeric | kStrings,
};

struct OpInfo {
  std::string_view name;
  int arity;
  int domain;
};

// In the order of ScalarOp.
constexpr OpInfo kOps[] = {
    {"input", 0, kEverything},
    {"constant", 0, kNumeric},
    {"cast", 1, kNumeric},
    {"saturating_cast", 1, kNumeric},
    {"bitcast", 1, kNumeric},
    {"select", 3, kEverything},
    {"add", 2, kNumbers},
    {"sub", 2, kNumbers},
    {"mul", 2, kNumbers},
    {"div", 2, kNumbers},
    {"mod", 2, kNumbers},
    {"fmod", 2, kNumbers},
    {"pow", 2, kNumbers},
    {"min", 2, kNumbers | kBools},
    {"max", 2, kNumbers | kBools},
    {"neg", 1, kNumbers},
    {"abs", 1, kNumbers},
    {"sign", 1, kNumbers},
    {"equal", 2, kNumbers | kBools | kStrings},
    {"less", 2, kNumbers},
    {"less_equal", 2, kNumbers},
    {"and", 2, kIntegers | kBools},
    {"or", 2, kIntegers | kBools},
    {"xor", 2, kIntegers | kBools},
    {"not", 1, kIntegers | kBools},
    {"shift_left", 2, kIntegers},
    {"shift_right", 2, kIntegers},
    {"floor", 1, kFloats},
    {"ceil", 1, kFloats},
    {"round", 1, kFloats},
    {"sqrt", 1, kFloats},
    {"exp", 1, kFloats},
    {"log", 1, kFloats},
    {"expm1", 1, kFloats},
    {"log1p", 1, kFloats},
    {"sin", 1, kFloats},
    {"cos", 1, kFloats},
    {"tan", 1, kFloats},
    {"asin", 1, kFloats},
    {"acos", 1, kFloats},
    {"atan", 1, kFloats},
    {"sinh", 1, kFloats},
    {"cosh", 1, kFloats},
    {"tanh", 1, kFloats},
    {"asinh", 1, kFloats},
    {"acosh", 1, kFloats},
    {"atanh", 1, kFloats},
    {"erf", 1, kFloats},
    {"sigmoid", 1, kFloats},
    {"softplus", 1, kFloats},
    {"gelu", 1, kFloats},
    {"gelu_tanh", 1, kFloats},
    {"silu", 1, kFloats},
};
static_assert(std::size(kOps) == static_cast<size_t>(ScalarOp::kSilu) + 1);

int domain_of(DType type) {
  if (type == DType::kUnknown) return 0;
  if (compute_type(type) != type) return kNarrow;
  if (type == DType::kString) return kStrings;
  if (type == DType::kBool) return kBools;
  return is_float(type) ? kFloats : kIntegers;
}

bool is_cast(ScalarOp op) { return op >= ScalarOp::kCast && op <= ScalarOp::kBitcast; }
bool is_comparison(ScalarOp op) { return op >= ScalarOp::kEqual && op <= ScalarOp::kLessEqual; }

void require_accepts(ScalarOp op, DType type) {
  if (!accepts(op, type)) {
    fail(ErrorKind::kModel, "{} is not defined on {}", name_of(op), name_of(type));
  }
}

DType checked_result_type(const ScalarProgram& program, const ScalarInstruction& instruction) {
  const ScalarOp op = instruction.op;
  const auto operand = [&](int i) { return program.code[instruction.operands[i]].dtype; };
  if (arity_of(op) == 0 || is_cast(op)) {
    require_accepts(op, instruction.dtype);
    if (is_cast(op)) require_accepts(op, operand(0));
    if (op == ScalarOp::kBitcast && info_of(operand(0)).bits != info_of(instruction.dtype).bits) {
      fail(ErrorKind::kModel, "cannot reinterpret {} as {}: their sizes differ",
           name_of(operand(0)), name_of(instruction.dtype));
    }
    return instruction.dtype;
  }
  const int first = op == ScalarOp::kSelect ? 1 : 0;
  if (first == 1 && operand(0) != DType::kBool) {
    fail(ErrorKind::kModel, "the condition must be bool, not {}", name_of(operand(0)));
  }
  if (operand(arity_of(op) - 1) != operand(first)) {
    fail(ErrorKind::kModel, "the operands of {} must have one type, but are {} and {}", name_of(op),
         name_of(operand(first)), name_of(operand(first + 1)));
  }
  require_accepts(op, operand(first));
  return is_comparison(op) ? DType::kBool : operand(first);
}

std::string constant_text(const ScalarInstruction& constant) {
  if (!is_float(constant.dtype))
    return std::to_string(load_as_int(constant.dtype, &constant.immediate));
  return fmt::format("{:g}", constant.constant_value());
}

}  // namespace

std::string_view name_of(ScalarOp op) { return kOps[static_cast<size_t>(op)].name; }
int arity_of(ScalarOp op) { return kOps[static_cast<size_t>(op)].arity; }

bool accepts(ScalarOp op, DType type) {
  return (kOps[static_cast<size_t>(op)].domain & domain_of(type)) != 0;
}

double ScalarInstruction::constant_value() const { return load_as_double(dtype, &immediate); }

int32_t ScalarProgram::add(const ScalarInstruction& instruction) {
  const auto index = static_cast<size_t>(std::ranges::find(code, instruction) - code.begin());
  if (index == code.size()) code.push_back(instruction);
  return static_cast<int32_t>(index);
}

int32_t ScalarProgram::input(int index, DType type) {
  return add({ScalarOp::kInput, type, {}, static_cast<uint64_t>(index)});
}

int32_t ScalarProgram::constant(DType type, double value) {
  ScalarInstruction instruction{ScalarOp::kConstant, type, {}, 0};
  store_double(type, &instruction.immediate, value);
  return add(instruction);
}

int32_t ScalarProgram::convert(ScalarOp cast, int32_t operand, DType to) {
  if (code[operand].dtype == to) return operand;
  const ScalarInstruction instruction{cast, to, {operand, 0, 0}, 0};
  checked_result_type(*this, instruction);
  return add(instruction);
}

int32_t ScalarProgram::apply(ScalarOp op, std::span<const int32_t> operands) {
  OARLOCK_ASSERT(operands.size() == static_cast<size_t>(arity_of(op)) && !is_cast(op));
  ScalarInstruction instruction{op, DType::kUnknown, {}, 0};
  std::ranges::copy(operands, instruction.operands.begin());
  instruction.dtype = checked_result_type(*this, instruction);
  return add(instruction);
}

int32_t ScalarProgram::inline_program(const ScalarProgram& other, std::span<const int32_t> inputs) {
  std::vector<int32_t> moved;
  for (ScalarInstruction instruction : other.code) {
    for (int i = 0; i < arity_of(instruction.op); ++i) {
      instruction.operands[i] = moved[instruction.operands[i]];
    }
    const bool is_input = instruction.op == ScalarOp::kInput;
    moved.push_back(is_input ? inputs[instruction.immediate] : add(instruction));
  }
  return moved.back();
}

void ScalarProgram::finish(int32_t result) {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (int32_t index = result; index >= 0; --index) {
    if (!needed[index]) continue;
    for (int i = 0; i < arity_of(code[index].op); ++i) needed[code[index].operands[i]] = true;
  }
  std::vector<int32_t> moved(result + 1);
  int32_t size = 0;
  for (int32_t index = 0; index <= result; ++index) {
    if (!needed[index]) continue;
    ScalarInstruction instruction = code[index];
    for (int i = 0; i < arity_of(instruction.op); ++i) {
      instruction.operands[i] = moved[instruction.operands[i]];
    }
    moved[index] = size;
    code[size++] = instruction;
  }
  code.resize(size);
}

bool ScalarProgram::may_fail() const {
  return std::ranges::any_of(code, [](const ScalarInstruction& instruction) {
    return instruction.op >= ScalarOp::kDiv && instruction.op <= ScalarOp::kFmod &&
           is_integer(instruction.dtype);
  });
}

void ScalarProgram::verify(std::span<const DType> inputs) const {
  const auto require = [](bool holds) {
    if (!holds) fail(ErrorKind::kModel, "malformed scalar program");
  };
  require(!code.empty());
  for (size_t index = 0; index < code.size(); ++index) {
    const ScalarInstruction& instruction = code[index];
    require(instruction.op <= ScalarOp::kSilu);
    require(dtype_from_onnx(static_cast<int64_t>(instruction.dtype)).has_value());
    for (int i = 0; i < arity_of(instruction.op); ++i) {
      require(static_cast<size_t>(instruction.operands[i]) < index);
    }
    if (instruction.op == ScalarOp::kInput) {
      require(instruction.immediate < inputs.size() &&
              inputs[instruction.immediate] == instruction.dtype);
    }
    require(checked_result_type(*this, instruction) == instruction.dtype);
  }
}

std::string to_string(const ScalarProgram& program) {
  std::vector<int> uses(program.code.size());
  for (const ScalarInstruction& instruction : program.code) {
    for (int i = 0; i < arity_of(instruction.op); ++i) ++uses[instruction.operands[i]];
  }
  std::string named;
  std::vector<std::string> texts;
  for (const ScalarInstruction& instruction : program.code) {
    std::string text;
    if (instruction.op == ScalarOp::kInput) {
      text = fmt::format("${}", instruction.immediate);
    } else if (instruction.op == ScalarOp::kConstant) {
      text = constant_text(instruction);
    } else {
      const std::span operands(instruction.operands.data(), arity_of(instruction.op));
      text = fmt::format("{}({}{}{})", name_of(instruction.op),
                         join(operands, ", ", [&](int32_t i) { return texts[i]; }),
                         is_cast(instruction.op) ? ", " : "",
                         is_cast(instruction.op) ? name_of(instruction.dtype) : "");
      if (uses[texts.size()] > 1) {
        named += fmt::format("t{} = {}; ", texts.size(), text);
        text = fmt::format("t{}", texts.size());
      }
    }
    texts.push_back(std::move(text));
  }
  return named + texts.back();
}

}  // namespace oarlock
