// What the tests of MatMul, Conv and Attention share.
#pragma once

#include "backends/cpu/cpu.h"
#include "tests/backends/kernel_harness.h"

namespace oarlock::test {

// Holds the kernel against the reference on every instruction set. An `algorithm` must be the one
// that runs.
testing::AssertionResult matches_on_every_isa(const Operation& op,
                                              const std::vector<Tensor>& inputs,
                                              const std::vector<int64_t>& dims = {},
                                              std::string_view algorithm = {},
                                              double tolerance = 2e-5);

// Gives the operation one of kEpilogues epilogues, and appends its extras. Number 0 is none.
constexpr int kEpilogues = 11;
void add_epilogue(int number, const Shape& output, Random& random, Operation& op,
                  std::vector<Tensor>& inputs);

// Random weights [..., panels, rows, 16] whose columns beyond `columns` are zero.
Tensor random_panels(Random& random, Shape leading, int64_t rows, int64_t columns);

// The same elements, stored with the last two axes swapped.
Tensor column_major(const Tensor& tensor);

}  // namespace oarlock::test
