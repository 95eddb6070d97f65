#include "backends/gpu/kernels/scalar_printer.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/kernels/source.h"
#include "base/element.h"
#include "base/math.h"

namespace oarlock::gpu {
namespace {

using enum ScalarOp;

// Any more are printed, since a launch has little room for arguments.
constexpr size_t kMostConstants = 16;

bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

std::string integer_literal(int64_t value) {
  return fmt::format("(i64){:#x}u", static_cast<uint64_t>(value));
}

// In the patterns, {0} to {2} are the operands, {T} is their type, {U} an unsigned type in which
// arithmetic on it wraps, and {bits} its width. The result is converted to its type afterwards.
std::string float_pattern(ScalarOp op) {
  switch (op) {
    // clang-format off
    case kAdd: return "{0} + {1}";
    case kSub: return "{0} - {1}";
    case kMul: return "multiply_{T}({0}, {1})";
    case kDiv: return "{0} / {1}";
    case kMod: return "FLOAT_MOD({T}, fmod({0}, {1}), {1})";
    case kNeg: return "-{0}";
    case kAbs: return "fabs({0})";
    case kSign: return "{0} != {0} ? {0} : ({T})(({0} > 0) - ({0} < 0))";
    case kRound: return "rint({0})";
    case kSigmoid: return "1 / (1 + exp(-{0}))";
    case kSoftplus: return "({0} > 0 ? {0} : 0) + log1p(exp(-fabs({0})))";
    case kGelu: return "{0} / 2 * erfc({0} * LITERAL_{T}(-0.70710678118654752))";
    case kGeluTanh: return "{0} / (1 + exp(LITERAL_{T}(-1.5957691216057308) * "
                           "({0} + LITERAL_{T}(0.044715) * {0} * {0} * {0})))";
    case kSilu: return "{0} / (1 + exp(-{0}))";
    // clang-format on
    default:  // Both dialects have it by the same name.
      return std::string(name_of(op)) + (arity_of(op) == 1 ? "({0})" : "({0}, {1})");
  }
}

std::string integer_pattern(ScalarOp op, DType dtype) {
  const bool is_signed = is_signed_integer(dtype);
  // The lowest value cannot be divided by -1, so nothing is.
  std::string remainder =
      is_signed ? "({1} == 0 || {1} == -1 ? 0 : {0} % {1})" : "({1} == 0 ? 0 : {0} % {1})";
  switch (op) {
    // clang-format off
    case kAdd: return "({U}){0} + ({U}){1}";
    case kSub: return "({U}){0} - ({U}){1}";
    case kMul: return "({U}){0} * ({U}){1}";
    case kDiv: return is_signed ? "{1} == 0 ? 0 : {1} == -1 ? ({T})(0 - ({U}){0}) : {0} / {1}"
                                : "{1} == 0 ? 0 : {0} / {1}";
    case kFmod: return remainder;
    case kMod: return is_signed ? "INTEGER_MOD(" + remainder + ", {1})" : remainder;
    case kPow: return is_signed ? "{1} < 0 && {0} != 1 && {0} != -1 ? 0 : integer_power({0}, {1})"
                                : "integer_power({0}, {1})";
    case kNeg: return "0 - ({U}){0}";
    case kAbs: return is_signed ? "{0} < 0 ? 0 - ({U}){0} : ({U}){0}" : "{0}";
    case kSign: return is_signed ? "({0} > 0) - ({0} < 0)" : "{0} > 0";
    case kAnd: return "{0} & {1}";
    case kOr: return "{0} | {1}";
    case kXor: return "{0} ^ {1}";
    case kNot: return dtype == DType::kBool ? "{0} == 0" : "~{0}";
    case kShiftLeft: return "(u64){1} < {bits} ? ({U}){0} << {1} : 0";
    default: break;
      // clang-format on
  }
  OARLOCK_ASSERT(op == kShiftRight);
  return is_signed ? "{0} >> ((u64){1} < {bits} ? {1} : {bits} - 1)"
                   : "(u64){1} < {bits} ? {0} >> {1} : 0";
}

std::string pattern_of(ScalarOp op, DType dtype) {
  switch (op) {
    // clang-format off
    case kSelect: return "{0} ? {1} : {2}";
    case kMin: return "LEAST({0}, {1})";
    case kMax: return "GREATEST({0}, {1})";
    case kEqual: return "{0} == {1}";
    case kLess: return "{0} < {1}";
    case kLessEqual: return "{0} <= {1}";
    default: return is_float(dtype) ? float_pattern(op) : integer_pattern(op, dtype);
      // clang-format on
  }
}

class Printer {
 public:
  Printer(const ScalarProgram& program, std::span<const std::string> inputs)
      : program_(program), inputs_(inputs) {}

  PrintedProgram print() {
    std::string last;
    for (const ScalarInstruction& instruction : program_.code) {
      last = declare(value_type(instruction.dtype), expression(instruction));
      names_.push_back(last);
    }
    add_statement(fmt::format("const {} result = {}", value_type(program_.result_type()), last));
    if (printed_.constants.empty()) printed_.constants.push_back(0);
    return printed_;
  }

 private:
  void add_statement(std::string_view text) {
    printed_.statements += fmt::format(" \\\n  {};", text);
  }

  std::string declare(std::string_view type, std::string_view value) {
    std::string name = fmt::format("v{}", variables_++);
    add_statement(fmt::format("const {0} {1} = ({0})({2})", type, name, value));
    return name;
  }

  std::string constant(const ScalarInstruction& instruction) {
    const auto bits = static_cast<int64_t>(instruction.immediate);
    std::string place = integer_literal(bits);
    if (printed_.constants.size() < kMostConstants) {
      place = fmt::format("CONSTANTS_AT[{}]", printed_.constants.size());
      printed_.constants.push_back(bits);
    }
    return fmt::format("OF_BITS({}, {})", value_type(instruction.dtype), place);
  }

  std::string expression(const ScalarInstruction& instruction) {
    const auto& [op, dtype, operands, immediate] = instruction;
    if (op == kInput) return inputs_[immediate];
    if (op == kConstant) return constant(instruction);
    const auto name = [&](int i) {
      return names_[instruction.operands[i < arity_of(instruction.op) ? i : 0]];
    };
    const ScalarInstruction& last = program_.code[operands[arity_of(op) - 1]];
    const DType from = last.dtype;
    if (op == kCast || op == kSaturatingCast) return cast(name(0), from, dtype, op != kCast);
    if (op == kBitcast) return bitcast(name(0), from, dtype);
    if (op == kPow && is_float(dtype) && last.op == kConstant && last.constant_value() == 2) {
      return fmt::format("multiply_{0}({1}, {1})", value_type(dtype), name(0));
    }
    if (op >= kDiv && op <= kFmod && is_integer(dtype)) {
      add_statement(fmt::format("divides_by_zero |= {} == 0", name(1)));
    }
    return fmt::format(fmt::runtime(pattern_of(op, from)), name(0), name(1), name(2),
                       fmt::arg("T", value_type(from)),
                       fmt::arg("U", size_of(from) == 8 ? "u64" : "u32"),
                       fmt::arg("bits", 8 * size_of(from)));
  }

  static std::string bitcast(const std::string& x, DType from, DType to) {
    if (to == DType::kBool) return x + " != 0";
    const bool is_real = is_float(from) && !is_half(from);
    return fmt::format("OF_BITS({}, {})", value_type(to),
                       is_real ? fmt::format("bits_of_{}({})", value_type(from), x) : x);
  }

  // As base/element.h converts.
  std::string cast(std::string x, DType from, DType to, bool saturates) {
    if (is_half(from)) {
      x = declare("f32", fmt::format("from_{}({})", name_of(from), x));
      from = DType::kFloat32;
    }
    if (to == DType::kBool) return x + " != 0";
    return is_float(to) ? to_float(x, from, to, saturates) : to_integer(x, from, to, saturates);
  }

  std::string to_float(std::string x, DType from, DType to, bool saturates) {
    if (is_half(to) && from != DType::kFloat32) {
      const std::string_view way = from == DType::kFloat64   ? "f64"
                                   : is_signed_integer(from) ? "i64"
                                                             : "u64";
      x = declare("f32", fmt::format("round_{}_to_odd({})", way, x));
    } else if (to != DType::kFloat64) {
      x = declare("f32", x);
    }
    if (saturates && to != DType::kFloat64) {
      const auto limit = std::bit_cast<uint32_t>(static_cast<float>(max_finite(to)));
      x = fmt::format("keep_within({}, f32_of_bits({:#x}u))", x, limit);
    }
    return is_half(to) ? fmt::format("to_{}({})", name_of(to), x) : x;
  }

  std::string to_integer(const std::string& x, DType from, DType to, bool saturates) {
    std::string wide = x;
    if (is_float(from)) {
      wide = declare("i64", fmt::format("TRUNCATE({})", x));
    } else if (from == DType::kUInt64 && saturates) {
      wide = declare("i64", fmt::format("{0} >> 63 ? I64_MAX : (i64){0}", x));
    }
    if (saturates && to != DType::kInt64) {
      const int64_t low = to == DType::kUInt64 ? 0 : static_cast<int64_t>(lowest_finite(to));
      const int64_t high = to == DType::kUInt64 ? kInt64Max : static_cast<int64_t>(max_finite(to));
      wide = fmt::format("within({}, {}, {})", wide, integer_literal(low), integer_literal(high));
    }
    if (to != DType::kUInt64 || !is_float(from)) return wide;
    return fmt::format("{0} >= 2 * TWO_TO_63 ? ~(u64)0 : {0} >= TWO_TO_63 ? (u64){0} : (u64){1}", x,
                       wide);
  }

  const ScalarProgram& program_;
  std::span<const std::string> inputs_;
  PrintedProgram printed_;
  std::vector<std::string> names_;  // Of each instruction's result.
  int variables_ = 0;
};

}  // namespace

bool can_print(const ScalarProgram& program) {
  return std::ranges::all_of(program.code, [](const ScalarInstruction& instruction) {
    const DType dtype = instruction.dtype;
    return is_half(dtype) || (compute_type(dtype) == dtype && dtype != DType::kString);
  });
}

PrintedProgram print(const ScalarProgram& program, std::span<const std::string> inputs) {
  return Printer(program, inputs).print();
}

}  // namespace oarlock::gpu
