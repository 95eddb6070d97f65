#include "tests/backends/suite/subject.h"

#include "backends/reference/reference.h"

namespace oarlock::test {

testing::AssertionResult matches_everywhere(const Operation& op, const std::vector<Tensor>& inputs,
                                            const std::vector<int64_t>& dims,
                                            std::string_view cpu_algorithm, double tolerance) {
  std::vector<Tensor> expected;
  for (const Subject& subject : subjects()) {
    if (subject.is_excused && subject.is_excused(op, inputs)) continue;
    if (expected.empty()) expected = reference::evaluate(op, inputs, dims);
    KernelChecker checker = subject.checker(op);
    testing::AssertionResult result = checker.matches(expected, inputs, dims, tolerance);
    if (!result) return result << "\non " << subject.name;
    if (!subject.device && !cpu_algorithm.empty() && checker.kernel_name() != cpu_algorithm) {
      return testing::AssertionFailure() << checker.kernel_name() << " ran on " << subject.name
                                         << ", with " << to_string(op.attributes);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace oarlock::test
