// What the shared suite holds against the reference. The cases in this folder are linked into a
// test program for each kind of back end, which defines subjects() and effort().
#pragma once

#include "tests/backends/kernel_harness.h"

namespace oarlock::test {

struct Subject {
  std::string name;
  Factory factory;
  TestDevice* device = nullptr;  // Null on the host.
  // Null if it must take every case.
  bool (*is_excused)(const Operation& op, const std::vector<Tensor>& inputs) = nullptr;

  KernelChecker checker(Operation op) const { return {factory, std::move(op), device}; }
};

const std::vector<Subject>& subjects();

enum class Effort : uint8_t {
  kFull,
  kFewBuilds,  // Each new program or type costs a second of compiling.
  kEmulated,   // Running is a thousand times slower too.
};

Effort effort();

// How many of a case's random trials to run.
inline int trials(int most) { return effort() == Effort::kEmulated ? most / 20 + 1 : most; }
// The same, if each has a scalar program of its own.
inline int programs(int most) { return effort() == Effort::kFull ? most : most / 40 + 1; }
// The choices that are worth a build each: all of them, or only the first `few`.
template <class T>
std::vector<T> choices(size_t few, std::initializer_list<T> all) {
  return {all.begin(), all.begin() + (effort() == Effort::kFull ? all.size() : few)};
}

// Holds every subject against the reference. On the host, `cpu_algorithm` must be the one that
// runs.
testing::AssertionResult matches_everywhere(const Operation& op, const std::vector<Tensor>& inputs,
                                            const std::vector<int64_t>& dims = {},
                                            std::string_view cpu_algorithm = {},
                                            double tolerance = 2e-5);

}  // namespace oarlock::test
