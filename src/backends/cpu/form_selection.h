// Divides a scalar program among the precompiled vector loops.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/simd/map_loops.h"

namespace oarlock::cpu {

// One loop's share of a program. The numbers are those of instructions.
struct SelectedForm {
  int32_t result = 0;
  MapLoop loop = nullptr;  // Null if no vector loop computes the instruction.
  int operand_count = 0;
  std::array<int32_t, kMaxLoopOperands> operands{};
};

// Covers every instruction that the result needs, but inputs and constants, with the largest forms
// that fit. They come in an order in which they can run.
std::vector<SelectedForm> select_forms(const ScalarProgram& program,
                                       std::span<const MapForm> forms);

}  // namespace oarlock::cpu
