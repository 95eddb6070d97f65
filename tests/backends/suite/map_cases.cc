#include "tests/backends/suite/map_cases.h"

#include "program/primitives/math.h"

namespace oarlock::test {

using enum DType;
using enum ScalarOp;

testing::AssertionResult map_matches(const ScalarProgram& program,
                                     const std::vector<Tensor>& inputs, double tolerance) {
  return matches_everywhere({&prim::kMap, {{"program", program}}}, inputs, {}, "map", tolerance)
         << " in " << to_string(program);
}

Tensor random_operand(Random& random, DType type, Shape shape, bool broadcast) {
  for (int64_t& size : shape) size = broadcast && random.integer(0, 2) == 0 ? 1 : size;
  const Tensor tensor = random.with_special_values(random.tensor(type, shape), 0.05);
  return random.integer(0, 2) == 0 ? random.strided(tensor) : tensor;
}

ScalarProgram random_program(Random& random, DType type, int inputs) {
  ScalarProgram program;
  std::vector<int32_t> values;
  for (int i = 0; i < inputs; ++i) values.push_back(program.input(i, type));
  const auto any = [&] {
    if (random.integer(0, 5) == 0) return program.constant(type, random.pick({0, 1, 2, -3}));
    return random.integer(0, 1) == 0 ? values.back()
                                     : values[random.integer(0, std::ssize(values) - 1)];
  };
  for (int64_t steps = random.integer(0, 10); steps > 0; --steps) {
    const ScalarOp op =
        random.pick({kAdd, kAdd, kSub, kMul, kMul, kMin, kMax, kAbs, kSign, kSelect, kCast});
    if (op == kCast) {
      values.push_back(program.convert(
          op, program.convert(op, any(), random.pick({kFloat16, kInt8, kFloat64})), type));
    } else if (op == kSelect) {
      values.push_back(program.apply(
          op, {program.apply(random.pick({kLess, kEqual}), {any(), any()}), any(), any()}));
    } else {
      values.push_back(arity_of(op) == 1 ? program.apply(op, {any()})
                                         : program.apply(op, {any(), any()}));
    }
  }
  program.finish(values.back());
  return program;
}

}  // namespace oarlock::test
