// The straight-line programs on scalars that Map and the epilogues of MatMul and Conv carry.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace oarlock {

// Operands and result have one native type (compute_type(t) == t) unless a comment says otherwise.
// Integer arithmetic wraps.
enum class ScalarOp : uint8_t {
  kInput,     // The element of input number `immediate`. Any type.
  kConstant,  // `immediate` holds the element's bytes. Any type but string.
  // Between any two types but string, as load_* and store_* in base/element.h convert.
  kCast,
  kSaturatingCast,
  kBitcast,  // Between types of one size.
  kSelect,   // (bool, if true, if false). Any type.
  // On numbers.
  kAdd,
  kSub,
  kMul,
  kDiv,   // Integers truncate. Integer division by zero is an input error, in the next two as well.
  kMod,   // With the sign of the divisor.
  kFmod,  // With the sign of the dividend.
  kPow,
  kMin,  // NaN if either operand is. Also on bool.
  kMax,
  kNeg,
  kAbs,
  kSign,
  // Give bool. kEqual also takes bool and string.
  kEqual,
  kLess,
  kLessEqual,
  // Bitwise on integers, logical on bool.
  kAnd,
  kOr,
  kXor,
  kNot,
  // On integers. A count outside [0, width) shifts every bit out; signed types shift in their sign.
  kShiftLeft,
  kShiftRight,
  // On floats.
  kFloor,
  kCeil,
  kRound,  // To nearest even.
  kSqrt,
  kExp,
  kLog,
  kExpm1,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,
  kSoftplus,
  kGelu,      // x * 0.5 * (1 + erf(x / sqrt(2)))
  kGeluTanh,  // x * 0.5 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
  kSilu,      // x * sigmoid(x)
};

std::string_view name_of(ScalarOp op);
int arity_of(ScalarOp op);
// Whether `op` is defined on operands of `type`.
bool accepts(ScalarOp op, DType type);

struct ScalarInstruction {
  ScalarOp op = ScalarOp::kInput;
  DType dtype = DType::kUnknown;      // Of the result.
  std::array<int32_t, 3> operands{};  // Earlier instructions; the unused ones are 0.
  uint64_t immediate = 0;

  // Of a kConstant.
  double constant_value() const;

  friend bool operator==(const ScalarInstruction&, const ScalarInstruction&) = default;
};

// The result is that of the last instruction.
struct ScalarProgram {
  std::vector<ScalarInstruction> code;

  // Each gives the index of an instruction, reusing an equal one. Ill-typed operands are a model
  // error.
  int32_t input(int index, DType type);
  int32_t constant(DType type, double value);
  int32_t convert(ScalarOp cast, int32_t operand, DType to);
  int32_t apply(ScalarOp op, std::span<const int32_t> operands);
  int32_t apply(ScalarOp op, std::initializer_list<int32_t> operands) {
    return apply(op, std::span(operands.begin(), operands.size()));
  }
  int32_t add(const ScalarInstruction& instruction);
  // Appends `other`, with instruction `inputs[i]` in place of its input i.
  int32_t inline_program(const ScalarProgram& other, std::span<const int32_t> inputs);
  // Makes `result` the last instruction, and drops what it does not need.
  void finish(int32_t result);

  DType result_type() const { return code.back().dtype; }
  // Whether some input makes it raise an error.
  bool may_fail() const;
  // Throws a model error unless the program is well typed for these inputs.
  void verify(std::span<const DType> inputs) const;

  friend bool operator==(const ScalarProgram&, const ScalarProgram&) = default;
};

// "max(add($0, $1), 0)". A result that is used twice gets a name: "t2 = add($0, $1); mul(t2, t2)".
std::string to_string(const ScalarProgram& program);

}  // namespace oarlock
