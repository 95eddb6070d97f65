// Scalar programs as kernel source.
#pragma once

#include <string>
#include <vector>

#include "program/scalar_program.h"

namespace oarlock::gpu {

constexpr const char* kDivisionByZero = "integer division by zero";

struct PrintedProgram {
  // The body of a macro, which needs code/scalar.cl. It declares `result`, and sets
  // `divides_by_zero` if the program may fail.
  std::string statements;
  // What it expects at CONSTANTS_AT, never empty. As arguments they let programs that differ
  // only in their constants share a build.
  std::vector<int64_t> constants;
};

// Whether the printer knows every type in it.
bool can_print(const ScalarProgram& program);

// `inputs` has an expression for each input.
PrintedProgram print(const ScalarProgram& program, std::span<const std::string> inputs);

}  // namespace oarlock::gpu
