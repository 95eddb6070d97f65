// The primitives of program/primitives/integer_conv.h, which only the CPU has.
#include "program/primitives/integer_conv.h"

#include "backends/cpu/integer/byte_dot.h"
#include "backends/reference/reference.h"
#include "base/math.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

using enum DType;
using Input = prim::IntegerMatMulInput;

int64_t lowest_code(DType dtype) { return dtype == kInt8 ? -128 : 0; }

Tensor any_codes(Random& random, DType dtype, Shape shape) {
  const auto lowest = static_cast<double>(lowest_code(dtype));
  return random.tensor(dtype, std::move(shape), lowest, lowest + 255);
}

// It starts with an int32 result.
struct IntegerConv {
  IntegerConv(Random& random, const Conv& conv, const std::string& form = "panels")
      : random(random), conv(conv), op(conv.operation(form)) {
    op.primitive = &prim::kIntegerConv;
    op.attributes.set("inputs", conv.input.back());
    op.attributes.set("dtype", as_attribute(kInt32));
    int64_t depth = conv.input.back() / conv.groups;
    for (const int64_t taps : conv.kernel) depth *= taps;
    const Shape panels{conv.groups, ceil_div(conv.outputs / conv.groups, 16), ceil_div(depth, 4),
                       16, 4};
    const DType dtype = random.pick({kUInt8, kInt8});
    const double most_zero = random.pick({0, 127});
    inputs = {any_codes(random, dtype, conv.input),
              any_codes(random, kInt8, form == "panels" ? panels : Shape{depth, conv.outputs}),
              random.pick({any_codes(random, dtype, {}), random.tensor(dtype, {}, 0, 0)}),
              per_channel(kInt32, -most_zero, most_zero), per_channel(kInt32, -5000, 5000)};
  }

  Tensor per_channel(DType dtype, double low, double high) const {
    return random.tensor(dtype, random.pick<Shape>({{}, {conv.outputs}, {conv.outputs}}), low,
                         high);
  }

  void give_floats(int epilogue) {
    op.attributes.set("dtype", as_attribute(kFloat32));
    // add_epilogue() numbers its extras as if two inputs came before them.
    std::vector<Tensor> extras(2);
    add_epilogue(epilogue, conv.output(), random, op, extras);
    inputs.push_back(per_channel(kFloat32, 1e-6, 2e-5));
    inputs.insert(inputs.end(), extras.begin() + 2, extras.end());
  }

  void give_codes(bool has_residual) {
    const DType dtype = random.pick({kUInt8, kInt8});
    const auto round = [&](const std::string& prefix) {
      op.attributes.set(prefix + "zero_point", lowest_code(dtype) + random.integer(0, 255));
      op.attributes.set(prefix + "lower", lowest_code(dtype) + random.pick({0, 0, 100}));
      op.attributes.set(prefix + "upper", lowest_code(dtype) + random.pick({180, 255, 255}));
    };
    op.attributes.set("dtype", as_attribute(dtype));
    round("");
    inputs.push_back(per_channel(kFloat32, 1e-4, 2e-3));
    inputs.push_back(per_channel(kFloat32, -9, 9));
    if (!has_residual) return;
    round("sum_");
    op.attributes.set("product_scale", random.real(0.2, 1.5));
    op.attributes.set("residual_scale", random.real(0.2, 1.5));
    op.attributes.set("residual_zero_point", lowest_code(dtype) + random.integer(0, 255));
    op.attributes.set("unrounded", random.integer(0, 1));
    inputs.push_back(any_codes(random, dtype, conv.output()));
  }

  // Takes turns at the four kinds.
  void give_result(int trial) {
    if (trial % 4 == 1) give_floats(trial / 4 % kEpilogues);
    if (trial % 4 > 1) give_codes(trial % 4 == 3);
  }

  testing::AssertionResult matches(std::string_view algorithm = {}) const {
    return matches_everywhere(op, inputs, conv.pads, algorithm)
           << "\nof " << to_string(conv.input) << " with " << to_string(op.attributes);
  }

  Random& random;
  Conv conv;
  Operation op;
  std::vector<Tensor> inputs;
};

// Some windows lie wholly in the padding.
Conv random_window(Random& random, int64_t rank, int64_t longest) {
  Conv conv{.input = {random.integer(1, 2)}, .pads = Ints(2 * rank)};
  for (int64_t axis = 0; axis < rank; ++axis) {
    conv.kernel.push_back(random.pick({1, 2, 3, 3, 5}));
    conv.strides.push_back(random.pick({1, 1, 2, 3}));
    conv.dilations.push_back(random.pick({1, 1, 2}));
    conv.pads[axis] = random.integer(0, 3);
    conv.pads[rank + axis] = random.integer(0, 3);
    const int64_t extent = (conv.kernel[axis] - 1) * conv.dilations[axis] + 1;
    const int64_t least = std::max<int64_t>(extent - conv.pads[axis] - conv.pads[rank + axis], 0);
    conv.input.push_back(least + random.integer(0, longest));
  }
  return conv;
}

Conv three_by_three(Shape input, int64_t outputs, Ints pads = {1, 1, 1, 1}) {
  return {std::move(input), outputs, {3, 3}, {1, 1}, {1, 1}, std::move(pads)};
}

TEST(IntegerConv, AnyWindowInAnyGroups) {
  Random random(1);
  for (int trial = 0; trial < 132; ++trial) {
    const int64_t rank = random.pick({1, 2, 2, 3});
    Conv conv = random_window(random, rank, 12 / rank);
    conv.groups = random.pick({1, 1, 2, 3});
    conv.input.push_back(conv.groups * random.pick({1, 3, 4, 17, rank < 3 ? 68 : 8}));
    conv.outputs = conv.groups * random.pick({1, 16, 21, rank < 3 ? 70 : 5});
    IntegerConv integer(random, conv);
    integer.give_result(trial);
    ASSERT_TRUE(integer.matches());
  }
}

TEST(IntegerConv, Pointwise) {
  Random random(2);
  for (int trial = 0; trial < 16; ++trial) {
    const int64_t groups = random.pick({1, 1, 2});
    IntegerConv integer(random, {{2, 7, random.integer(1, 12), groups * random.pick({5, 64, 530})},
                                 groups * random.pick({16, 24, 96}),
                                 {1, 1},
                                 {1, 1},
                                 {1, 1},
                                 {0, 0, 0, 0},
                                 groups});
    integer.give_result(trial);
    ASSERT_TRUE(integer.matches("integer_conv.pointwise"));
  }
}

TEST(IntegerConv, Depthwise) {
  Random random(3);
  for (int trial = 0; trial < 88; ++trial) {
    const int64_t rank = random.integer(1, 2);
    Conv conv = random_window(random, rank, trial % 5 > 0 ? 9 : rank == 1 ? 700 : 45);
    conv.groups = conv.outputs = random.pick({2, 16, 23, 32, 64, 83});
    conv.input.push_back(conv.groups);
    IntegerConv integer(random, conv, "depthwise");
    integer.give_result(trial);
    ASSERT_TRUE(integer.matches("integer_conv.depthwise"));
  }
}

TEST(IntegerConv, WinogradServesProcessorsWithoutAByteDot) {
  Random random(4);
  int trial = 0;
  for (const Conv& conv :
       {three_by_three({1, 16, 16, 64}, 64), three_by_three({2, 13, 22, 36}, 70),
        three_by_three({1, 7, 7, 272}, 128), three_by_three({1, 21, 18, 120}, 48, {0, 2, 3, 0})}) {
    IntegerConv integer(random, conv);
    integer.give_result(trial++);
    const std::vector expected = reference::evaluate(integer.op, integer.inputs, conv.pads);
    for (const cpu::Isa isa : cpu::available_isas()) {
      KernelChecker checker(
          [&](const KernelRequest& request) { return create_kernel(request, isa); }, integer.op);
      EXPECT_TRUE(checker.matches(expected, integer.inputs, conv.pads, 2e-5)) << name_of(isa);
      checker.run(integer.inputs, conv.pads, {expected[0].layout});
      EXPECT_EQ(checker.kernel_name() == "integer_conv.winograd",
                isa != cpu::Isa::kBaseline && !cpu::has_byte_dot(isa))
          << to_string(conv.input) << " on " << name_of(isa);
    }
  }
}

// Every term is as large as it can be, and those of a sum have one sign.
TEST(IntegerConv, ExtremeValuesDoNotSaturate) {
  Random random(5);
  const Conv depthwise{{1, 19, 20, 16}, 16, {18, 17}, {1, 1}, {1, 1}, {0, 0, 0, 0}, 16};
  for (const Conv& conv : {three_by_three({1, 12, 12, 240}, 32), depthwise}) {
    for (const double code : {0, 255}) {
      for (const double weight_zero : {0, 127}) {
        IntegerConv integer(random, conv, conv.groups > 1 ? "depthwise" : "panels");
        std::vector<Tensor>& inputs = integer.inputs;
        inputs[Input::kLeft] = random.tensor(kUInt8, conv.input, code, code);
        inputs[Input::kLeftZero] = random.tensor(kUInt8, {}, 255 - code, 255 - code);
        inputs[Input::kRight] =
            random.tensor(kInt8, inputs[Input::kRight].layout.shape, -128, -127);
        inputs[Input::kRightZeros] = random.tensor(kInt32, {}, weight_zero, weight_zero);
        EXPECT_TRUE(integer.matches());
      }
    }
  }
}

TEST(IntegerConv, RefusesWhatItsKernelsCouldNotRun) {
  Random random(6);
  IntegerConv valid(random, three_by_three({1, 4, 4, 8}, 20));
  valid.give_codes(true);
  ASSERT_TRUE(valid.matches());
  for (const auto& [name, value] :
       std::vector<Attributes::Entry>{{"inputs", int64_t{7}},
                                      {"groups", int64_t{0}},
                                      {"groups", int64_t{2}},
                                      {"channels", int64_t{40}},
                                      {"kernel", Ints{3, 5}},
                                      {"strides", Ints{1, 0}},
                                      {"weights", "depthwise"},
                                      {"dtype", as_attribute(kFloat32)},
                                      {"upper", int64_t{256}},
                                      {"sum_lower", int64_t{-129}},
                                      {"residual_zero_point", int64_t{300}},
                                      {"product_scale", 1e300}}) {
    Operation forged = valid.op;
    forged.attributes.set(name, value);
    EXPECT_THROW(reference::evaluate(forged, valid.inputs, valid.conv.pads), Error) << name;
  }
  for (size_t input = 0; input < valid.inputs.size(); ++input) {
    const Layout& layout = valid.inputs[input].layout;
    Shape longer = layout.shape.empty() ? Shape{1} : layout.shape;
    ++longer.back();
    for (const Tensor& wrong :
         {random.tensor(layout.dtype, longer), random.tensor(kInt16, layout.shape)}) {
      std::vector<Tensor> forged = valid.inputs;
      forged[input] = wrong;
      EXPECT_THROW(reference::evaluate(valid.op, forged, valid.conv.pads), Error) << input;
    }
  }
  valid.inputs.pop_back();
  EXPECT_THROW(reference::evaluate(valid.op, valid.inputs, valid.conv.pads), Error);
}

TEST(ByteLookup, MatchesTheReference) {
  Random random(7);
  const Operation op{&prim::kByteLookup};
  for (const int64_t count : {1, 63, 64, 333, 100001}) {
    EXPECT_TRUE(matches_everywhere(op, {any_codes(random, random.pick({kUInt8, kInt8}), {count}),
                                        any_codes(random, random.pick({kUInt8, kInt8}), {256})}));
  }
  const Tensor too_short = any_codes(random, kUInt8, {255});
  EXPECT_THROW(reference::evaluate(op, std::vector(2, too_short), {}), Error);
}

}  // namespace
}  // namespace oarlock::test
