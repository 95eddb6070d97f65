// The precompiled vector loops that a TileProgram is made of. Thread-safe.
#pragma once

#include <span>

#include "backends/cpu/cpu.h"
#include "backends/cpu/simd/tile_operand.h"
#include "program/scalar_program.h"

namespace oarlock::cpu {

constexpr int kMaxLoopOperands = 5;

// One node of an expression tree in prefix order. A kInput leaf matches any value of its type, and
// a kConstant leaf a constant that is not NaN; either is the loop's operand number `operand`.
struct PatternNode {
  ScalarOp op = ScalarOp::kInput;
  DType dtype = DType::kUnknown;
  uint8_t operand = 0;
};

// Column strides are 0 or 1. The output may be an operand, element for element.
using MapLoop = void (*)(int64_t rows, int64_t columns, const TileOperand* operands, void* output,
                         int64_t output_row_stride);

// A loop that computes a whole expression. It rounds after every operation, so how a program is
// divided into forms never changes its result.
struct MapForm {
  std::span<const PatternNode> pattern;
  MapLoop loop;
};

std::span<const MapForm> map_forms(Isa isa);

}  // namespace oarlock::cpu
