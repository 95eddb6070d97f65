// What the tests of Map share.
#pragma once

#include "tests/backends/suite/subject.h"

namespace oarlock::test {

testing::AssertionResult map_matches(const ScalarProgram& program,
                                     const std::vector<Tensor>& inputs, double tolerance = 0);

// The shape, or one that broadcasts to it; dense or not.
Tensor random_operand(Random& random, DType type, Shape shape, bool broadcast);

// Of exact operations, with shared results, constants, and some that have no vector loop.
ScalarProgram random_program(Random& random, DType type, int inputs);

}  // namespace oarlock::test
