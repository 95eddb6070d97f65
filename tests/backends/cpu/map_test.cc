#include <bit>
#include <cmath>

#include "backends/cpu/form_selection.h"
#include "backends/cpu/tile_program.h"
#include "program/primitives/math.h"
#include "tests/backends/suite/map_cases.h"

namespace oarlock::test {
namespace {

using enum DType;
using enum ScalarOp;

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
