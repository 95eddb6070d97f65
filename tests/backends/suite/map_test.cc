#include <bit>
#include <cmath>

#include "program/primitives/math.h"
#include "tests/backends/suite/map_cases.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

using enum DType;
using enum ScalarOp;

TEST(Map, RandomProgramsOnRandomLayoutsAreExact) {
  Random random(3);
  for (int trial = 0; trial < programs(400); ++trial) {
    const DType type =
        random.pick({kFloat32, kFloat32, kFloat32, kInt32, kInt64, kFloat64, kUInt8});
    Shape shape;
    for (int64_t rank = random.integer(0, 4); rank > 0; --rank)
      shape.push_back(random.pick({1, 2, 3, 5}));
    if (!shape.empty())
      shape[random.integer(0, std::ssize(shape) - 1)] = random.pick({1, 17, 64, 150});
    if (trial % 20 == 0) shape = random.pick<Shape>({{2, 9001}, {3, 37, 300}, {5000, 3}});
    std::vector<Tensor> inputs;
    for (int64_t count = random.integer(1, 4); count > 0; --count)
      inputs.push_back(random_operand(random, type, shape, true));
    ASSERT_TRUE(map_matches(random_program(random, type, static_cast<int>(inputs.size())), inputs))
        << "trial " << trial;
  }
}

TEST(Map, ManyShortRowsAgainstOne) {
  Random random(7);
  for (int trial = 0; trial < programs(20); ++trial) {
    const DType type = random.pick({kFloat32, kInt64});
    const int64_t columns = random.integer(2, 15);
    ASSERT_TRUE(map_matches(
        random_program(random, type, 3),
        {random.tensor(type, {1501, columns}), random_operand(random, type, {columns}, false),
         random_operand(random, type, {columns}, true)}));
  }
}

TEST(Map, ABoundThatIsNanGivesNan) {
  Random random(4);
  ScalarProgram program;
  program.finish(
      program.apply(kMax, {program.input(0, kFloat32), program.constant(kFloat32, NAN)}));
  EXPECT_TRUE(map_matches(program, {random.tensor(kFloat32, {19})}));
}

TEST(Map, SquaresAndStrings) {
  Random random(5);
  ScalarProgram square;
  square.finish(square.apply(kPow, {square.input(0, kFloat32), square.constant(kFloat32, 2)}));
  EXPECT_TRUE(map_matches(square, {random_operand(random, kFloat32, {99}, false)}));
  ScalarProgram equal;
  equal.finish(equal.apply(kEqual, {equal.input(0, kString), equal.input(1, kString)}));
  EXPECT_TRUE(map_matches(equal, {random.tensor(kString, {9, 1}), random.tensor(kString, {21})}));
}

TEST(Map, OneProgramOnManyLayouts) {
  Random random(8);
  ScalarProgram program;
  const int32_t product =
      program.apply(kMul, {program.input(0, kFloat32), program.input(1, kFloat32)});
  program.finish(program.apply(kAdd, {product, program.input(2, kFloat32)}));
  for (int trial = 0; trial < trials(200); ++trial) {
    Shape shape(random.pick({0, 1, 2, 3, 4, 6, 9}));
    for (int64_t& size : shape) size = random.integer(1, shape.size() < 4 ? 12 : 3);
    const auto operand = [&] { return random_operand(random, kFloat32, shape, trial % 3 != 0); };
    ASSERT_TRUE(map_matches(program, {operand(), operand(), operand()}));
  }
}

TEST(Map, IntegerDivisionByZeroIsAnError) {
  ScalarProgram program;
  program.finish(program.apply(kDiv, {program.constant(kInt32, 1), program.input(0, kInt32)}));
  for (const Subject& subject : subjects()) {
    for (const int64_t count : {1, 40}) {
      KernelChecker checker = subject.checker({&prim::kMap, {{"program", program}}});
      const Tensor zeros = Tensor::from_ints(kInt32, {count}, std::vector<int64_t>(count));
      EXPECT_ERROR(checker.run({zeros}, {}, {zeros.layout}), kInput, "integer division by zero");
    }
  }
}

// Makes the program give whichever of the results its last input numbers, so one build tests all.
void finish_with_choice(ScalarProgram& program, int input, const std::vector<int32_t>& results) {
  int32_t chosen = results[0];
  for (size_t i = 1; i < results.size(); ++i) {
    const int32_t number = program.constant(kInt32, static_cast<double>(i));
    const int32_t is_chosen = program.apply(kEqual, {program.input(input, kInt32), number});
    chosen = program.apply(kSelect, {is_chosen, results[i], chosen});
  }
  program.finish(chosen);
}

Tensor choice(int64_t number) { return Tensor::from_ints(kInt32, {}, {&number, 1}); }

TEST(Map, EveryOperationOnEveryType) {
  Random random(9);
  for (const DType type : {kFloat32, kFloat64, kBool, kInt8, kUInt8, kInt16, kUInt16, kInt32,
                           kUInt32, kInt64, kUInt64}) {
    ScalarProgram program;
    const int32_t a = program.input(0, type);
    const int32_t b = program.input(1, type);
    const int32_t is_zero = program.apply(kEqual, {b, program.constant(type, 0)});
    const int32_t nonzero = program.apply(kSelect, {is_zero, program.constant(type, 3), b});
    std::vector<ScalarOp> ops;
    std::vector<int32_t> results;
    for (auto code = static_cast<int>(kAdd); code <= static_cast<int>(kSilu); ++code) {
      const auto op = static_cast<ScalarOp>(code);
      if (!accepts(op, type)) continue;
      const bool divides = op >= kDiv && op <= kFmod && is_integer(type);
      const int32_t result = arity_of(op) == 1 ? program.apply(op, {a})
                                               : program.apply(op, {a, divides ? nonzero : b});
      ops.push_back(op);
      results.push_back(program.convert(kCast, result, type));
    }
    finish_with_choice(program, 2, results);
    const auto operand = [&] {
      const int64_t count = effort() == Effort::kEmulated ? 20 : 600;
      return random.with_special_values(
          is_float(type) ? random.tensor(type, {count}, -3, 3) : random.tensor(type, {count}), 0.4);
    };
    for (int64_t i = 0; i < std::ssize(ops); ++i) {
      const bool is_exact = ops[i] < kSqrt && ops[i] != kPow && ops[i] != kDiv;
      EXPECT_TRUE(matches_everywhere({&prim::kMap, {{"program", program}}},
                                     {operand(), operand(), choice(i)}, {}, {},
                                     is_exact ? 0 : 1e-6))
          << name_of(ops[i]);
    }
  }
}

// The bits of a value as int64, with one pattern for every NaN.
int32_t canonical_bits(ScalarProgram& program, int32_t value) {
  if (!is_float(program.code[value].dtype)) return program.convert(kCast, value, kInt64);
  const int32_t wide = program.convert(kCast, value, kFloat64);
  return program.apply(
      kSelect, {program.apply(kEqual, {wide, wide}), program.convert(kBitcast, wide, kInt64),
                program.constant(kInt64, -1)});
}

TEST(Map, EveryCastBetweenCommonTypes) {
  Random random(10);
  // Limits, and values that would round the wrong way if they were rounded twice.
  std::vector<double> values{0x1p31,
                             -0x1p31,
                             0x1p32,
                             0x1p63,
                             -0x1p63,
                             0x1.8p63,
                             0x1p64,
                             65504,
                             65519.9,
                             65520,
                             0x1p-25,
                             0x1.8p-24,
                             0x1.0020000001p0,
                             0x1.01000004p30,
                             -0x1.01000004p30,
                             1e300,
                             -0.0,
                             -1,
                             INFINITY,
                             -INFINITY,
                             NAN};
  for (int i = 0; i < (effort() == Effort::kEmulated ? 5 : 1000); ++i) {
    // Few enough bits that many values are ties.
    values.push_back(std::ldexp(static_cast<double>(random.integer(-4096, 4096)),
                                static_cast<int>(random.integer(-38, 24))));
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.bits())));
  }
  const DType types[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kBool,  kInt8,  kUInt8,
                         kInt16,   kUInt16,  kInt32,   kUInt32,   kInt64, kUInt64};
  for (const DType from : types) {
    ScalarProgram program;
    std::vector<std::string> names;
    std::vector<int32_t> results;
    for (const DType to : types) {
      for (const ScalarOp cast : {kCast, kSaturatingCast, kBitcast}) {
        if (cast == kBitcast && info_of(from).bits != info_of(to).bits) continue;
        names.push_back(fmt::format("{} from {} to {}", name_of(cast), name_of(from), name_of(to)));
        results.push_back(
            canonical_bits(program, program.convert(cast, program.input(0, from), to)));
      }
    }
    finish_with_choice(program, 1, results);
    const Tensor x = Tensor::from_doubles(from, {std::ssize(values)}, values);
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      EXPECT_TRUE(matches_everywhere({&prim::kMap, {{"program", program}}}, {x, choice(i)}))
          << names[i];
    }
  }
}

}  // namespace
}  // namespace oarlock::test
