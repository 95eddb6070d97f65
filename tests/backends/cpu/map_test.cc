#include <bit>
#include <cmath>

#include "backends/cpu/form_selection.h"
#include "backends/cpu/tile_program.h"
#include "program/primitives/math.h"
#include "tests/backends/cpu/product_cases.h"

namespace oarlock::test {
namespace {

using enum DType;
using enum ScalarOp;

testing::AssertionResult map_matches(const ScalarProgram& program,
                                     const std::vector<Tensor>& inputs, double tolerance = 0) {
  return matches_on_every_isa({&prim::kMap, {{"program", program}}}, inputs, {}, "map", tolerance)
         << " in " << to_string(program);
}

// The shape, or one that broadcasts to it; dense or not.
Tensor random_operand(Random& random, DType type, Shape shape, bool broadcast) {
  for (int64_t& size : shape) size = broadcast && random.integer(0, 2) == 0 ? 1 : size;
  const Tensor tensor = random.with_special_values(random.tensor(type, shape), 0.05);
  return random.integer(0, 2) == 0 ? random.strided(tensor) : tensor;
}

// Builds the expression that starts at `node`, and moves past it.
int32_t build(const cpu::PatternNode*& node, ScalarProgram& program, std::vector<DType>& inputs) {
  const cpu::PatternNode root = *node++;
  if (root.op == kConstant) return program.constant(root.dtype, root.operand == 3 ? 0 : 0.5);
  if (root.op == kInput) {
    inputs.resize(std::max<size_t>(inputs.size(), root.operand + 1));
    inputs[root.operand] = root.dtype;
    return program.input(root.operand, root.dtype);
  }
  ScalarInstruction instruction{root.op, root.dtype};
  for (int i = 0; i < arity_of(root.op); ++i)
    instruction.operands[i] = build(node, program, inputs);
  return program.add(instruction);
}

TEST(CpuMap, EveryFormIsSelectedAndRight) {
  Random random(1);
  const std::span<const cpu::MapForm> forms = cpu::map_forms(cpu::available_isas().front());
  for (const cpu::MapForm& form : forms) {
    ScalarProgram program;
    std::vector<DType> types;
    const cpu::PatternNode* node = form.pattern.data();
    program.finish(build(node, program, types));
    const std::vector<cpu::SelectedForm> selection = cpu::select_forms(program, forms);
    ASSERT_EQ(selection.size(), 1) << to_string(program);
    EXPECT_EQ(selection[0].loop, form.loop) << to_string(program);

    const bool exact = std::ranges::none_of(
        form.pattern, [](const auto& n) { return n.op >= kExp || n.op == kPow; });
    for (const int64_t columns : {1, 2, 7, 16, 29, 70}) {
      std::vector<Tensor> inputs;
      for (const DType type : types)
        inputs.push_back(random_operand(random, type, {3, columns}, !inputs.empty()));
      ASSERT_TRUE(map_matches(program, inputs, exact ? 0 : 1e-6));
    }
  }
}

TEST(CpuMap, CastsRoundWrapAndSaturateAsTheReferenceDoes) {
  Random random(2);
  std::vector<double> values{0x1p31, -0x1p31, 0x1p32,    0x1p63,   -0x1p63,   65504, 65519.9,
                             65520,  0x1p-25, 0x1.8p-24, INFINITY, -INFINITY, NAN};
  for (int i = 0; i < 2000; ++i) {
    // Few enough bits that many values are ties.
    values.push_back(std::ldexp(static_cast<double>(random.integer(-4096, 4096)),
                                static_cast<int>(random.integer(-38, 24))));
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.bits())));
  }
  const DType types[] = {kFloat32, kFloat16, kBFloat16, kBool,  kInt8,
                         kUInt8,   kInt16,   kInt32,    kInt64, kFloat8E5M2};
  for (const DType from : types) {
    const Tensor x = Tensor::from_doubles(from, {std::ssize(values)}, values);
    for (const DType to : types) {
      for (const ScalarOp cast : {kCast, kSaturatingCast}) {
        ScalarProgram program;
        program.finish(program.convert(cast, program.input(0, from), to));
        ASSERT_TRUE(map_matches(program, {x})) << name_of(from) << " to " << name_of(to);
      }
    }
  }
}

// Of exact operations, with shared results, constants, and some that have no vector loop.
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

TEST(CpuMap, RandomProgramsOnRandomLayoutsAreExact) {
  Random random(3);
  for (int trial = 0; trial < 400; ++trial) {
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

TEST(CpuMap, ManyShortRowsAgainstOne) {
  Random random(7);
  for (int trial = 0; trial < 20; ++trial) {
    const DType type = random.pick({kFloat32, kInt64});
    const int64_t columns = random.integer(2, 15);
    ASSERT_TRUE(map_matches(
        random_program(random, type, 3),
        {random.tensor(type, {1501, columns}), random_operand(random, type, {columns}, false),
         random_operand(random, type, {columns}, true)}));
  }
}

TEST(CpuMap, ABoundThatIsNanGivesNan) {
  Random random(4);
  ScalarProgram program;
  program.finish(
      program.apply(kMax, {program.input(0, kFloat32), program.constant(kFloat32, NAN)}));
  EXPECT_TRUE(map_matches(program, {random.tensor(kFloat32, {19})}));
}

TEST(CpuMap, SquaresAndStrings) {
  Random random(5);
  ScalarProgram square;
  square.finish(square.apply(kPow, {square.input(0, kFloat32), square.constant(kFloat32, 2)}));
  EXPECT_TRUE(map_matches(square, {random_operand(random, kFloat32, {99}, false)}));
  ScalarProgram equal;
  equal.finish(equal.apply(kEqual, {equal.input(0, kString), equal.input(1, kString)}));
  EXPECT_TRUE(map_matches(equal, {random.tensor(kString, {9, 1}), random.tensor(kString, {21})}));
}

TEST(CpuMap, IntegerDivisionByZeroIsAnError) {
  ScalarProgram program;
  program.finish(program.apply(kDiv, {program.constant(kInt32, 1), program.input(0, kInt32)}));
  for (const int64_t count : {1, 40}) {
    KernelChecker checker(
        [](const KernelRequest& request) { return create_kernel(request, cpu::default_isa()); },
        {&prim::kMap, {{"program", program}}});
    const Tensor zeros = Tensor::from_ints(kInt32, {count}, std::vector<int64_t>(count));
    EXPECT_THROW(checker.run({zeros}, {}, {zeros.layout}), Error);
  }
}

TEST(CpuTileProgram, WorksInPlaceOnPartOfAMatrix) {
  Random random(6);
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t rows = random.pick({1, 6, 50});
    const int64_t columns = random.pick({1, 24, 77});
    const int64_t stride = columns + random.pick({0, 5});
    const ScalarProgram program = random_program(random, kFloat32, 2);
    const Tensor x = random.tensor(kFloat32, {rows, stride});
    const Tensor bias = random.tensor(kFloat32, {stride});
    KernelChecker map(
        [](const KernelRequest& request) { return create_kernel(request, cpu::Isa::kBaseline); },
        {&prim::kMap, {{"program", program}}});
    const Tensor expected = map.run({x, bias}, {}, {x.layout})[0].clone();
    for (int64_t i = 0; i < x.count(); ++i) {
      if (i % stride >= columns) expected.data<float>()[i] = x.data<float>()[i];
    }
    for (const cpu::Isa isa : cpu::available_isas()) {
      const cpu::TileProgram tiles(program, isa);
      std::vector<uint64_t> scratch(tiles.scratch_bytes() / sizeof(uint64_t));
      const Tensor y = x.clone();
      const cpu::TileOperand inputs[] = {{y.data(), stride, 1}, {bias.data(), 0, 1}};
      tiles.run(rows, columns, inputs, y.data(), stride, scratch.data());
      ASSERT_TRUE(tensors_match(y, expected, 0)) << to_string(program);
    }
  }
}

}  // namespace
}  // namespace oarlock::test
