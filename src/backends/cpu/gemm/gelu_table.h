// GELU of a product's results, from a table of polynomials that fits in AVX-512's registers. It
// takes a third of the time of the elementwise form. Its error is at most 2e-7 |x|, as is that of
// x (1 + erf(x / sqrt 2)) / 2 in float32, so it loses the far negative tail. Thread-safe.
#pragma once

#include "backends/cpu/cpu.h"
#include "program/scalar_program.h"

namespace oarlock::cpu::gemm {

using InPlaceLoop = void (*)(float* data, int64_t rows, int64_t columns, int64_t row_stride);

// Null unless the program is either form of GELU of input 0, and `isa` has such a loop.
InPlaceLoop gelu_from_table(const ScalarProgram& program, Isa isa);

}  // namespace oarlock::cpu::gemm
