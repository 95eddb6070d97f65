// The accuracy of the vector loops, element by element, over the whole range of float32.
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/tile_program.h"
#include "tests/backends/kernel_harness.h"

namespace oarlock::test {
namespace {

using Limits = std::numeric_limits<float>;
using Values = std::vector<float>;

Values special_values() {
  Values values;
  for (const float value : {0.0F,
                            Limits::denorm_min(),
                            Limits::min(),
                            0.5F,
                            1.0F,
                            1.5F,
                            2.0F,
                            2.5F,
                            3.0F,
                            88.72283F,
                            88.72284F,
                            103.9F,
                            0x1p20F,
                            8388607.5F,
                            8388609.0F,
                            0x1p24F,
                            0x1p31F,
                            Limits::max(),
                            Limits::infinity(),
                            Limits::quiet_NaN()}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

// Every binade, the range that activations live in, and the neighbours of multiples of pi / 2.
Values arguments() {
  Values values = special_values();
  Random random(1);
  for (int i = 0; i < 20000; ++i) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.bits())));
    values.push_back(static_cast<float>(random.real(-1, 1) * random.pick({1, 4, 15, 110})));
    values.push_back(static_cast<float>(
        M_PI_2 * static_cast<double>(random.integer(0, random.pick({1000, 800000})))));
  }
  return values;
}

Values computed(ScalarOp op, cpu::Isa isa, const Values& x, const Values& y, int64_t columns) {
  ScalarProgram program;
  std::vector<int32_t> operands;
  for (int i = 0; i < arity_of(op); ++i) operands.push_back(program.input(i, DType::kFloat32));
  program.finish(program.apply(op, operands));
  const cpu::TileProgram tiles(program, isa);
  std::vector<uint64_t> scratch(tiles.scratch_bytes() / sizeof(uint64_t));
  Values result(x.size());
  for (int64_t i = 0; i < std::ssize(x); i += columns) {
    const cpu::TileOperand inputs[] = {{&x[i], 0, 1}, {&y[i], 0, 1}};
    tiles.run(1, std::min(columns, std::ssize(x) - i), inputs, &result[i], 0, scratch.data());
  }
  return result;
}

// The distance in units in the last place; infinite if a NaN or a sign differs.
double ulps(float actual, float expected) {
  if (std::isnan(actual) && std::isnan(expected)) return 0;
  if (std::isnan(actual) || std::isnan(expected) || std::signbit(actual) != std::signbit(expected))
    return INFINITY;
  return std::abs(std::bit_cast<int32_t>(actual) - std::bit_cast<int32_t>(expected));
}

using Allowance = std::function<double(float x, float expected)>;

void expect_accurate(ScalarOp op, const Values& x, const Values& y, const Allowance& allowed) {
  Values expected(x.size());
  const void* const operands[] = {x.data(), y.data()};
  reference::scalar_loop(op, DType::kFloat32, DType::kFloat32)(operands, expected.data(), x.size());
  for (const cpu::Isa isa : cpu::available_isas()) {
    const Values bodies = computed(op, isa, x, y, std::ssize(x));
    const Values tails = computed(op, isa, x, y, 3);
    for (size_t i = 0; i < x.size(); ++i) {
      const double error = ulps(bodies[i], expected[i]);
      if (error <= allowed(x[i], expected[i]) && ulps(tails[i], bodies[i]) == 0) continue;
      ADD_FAILURE() << name_of(op) << " on " << name_of(isa) << " of " << x[i] << ", " << y[i]
                    << " is " << bodies[i] << " (" << tails[i] << " in a tail), " << error
                    << " ulp from " << expected[i];
      break;
    }
  }
}

Allowance within(double bound) {
  return [bound](float /*x*/, float /*expected*/) { return bound; };
}

TEST(CpuVectorMath, ExactOperationsAreExact) {
  using enum ScalarOp;
  const Values x = arguments();
  for (const ScalarOp op : {kNeg, kAbs, kSign, kFloor, kCeil, kRound, kSqrt})
    expect_accurate(op, x, x, within(0));
}

TEST(CpuVectorMath, FunctionsAreWithinAFewUlp) {
  using enum ScalarOp;
  const Values x = arguments();
  for (const ScalarOp op : {kExp, kLog}) expect_accurate(op, x, x, within(1));
  for (const ScalarOp op : {kExpm1, kLog1p, kSin, kCos, kAtan, kErf})
    expect_accurate(op, x, x, within(2));
  for (const ScalarOp op : {kTanh, kSigmoid, kSoftplus}) expect_accurate(op, x, x, within(3));
}

TEST(CpuVectorMath, ActivationsKeepTheirNegativeTails) {
  const Values x = arguments();
  // Down to where the factor of x is subnormal; below that, only the sign and smallness count.
  const auto above = [](float lowest, const Allowance& allowed) {
    return [=](float x, float expected) {
      return x < lowest ? ulps(-1e-36F, -0.0F) : allowed(x, expected);
    };
  };
  expect_accurate(ScalarOp::kSilu, x, x, above(-87.3F, within(4)));
  expect_accurate(ScalarOp::kGelu, x, x, above(-12.9F, within(8)));
  // The exponential magnifies the rounding of its argument, which is about log(result).
  expect_accurate(ScalarOp::kGeluTanh, x, x, above(-10, [](float x, float expected) {
                    return 4 + (x < 0 && expected < 0 ? 3 * std::abs(std::log(expected / x)) : 0);
                  }));
}

TEST(CpuVectorMath, BinaryOperationsOnEveryPairOfSpecialValues) {
  using enum ScalarOp;
  Values x;
  Values y;
  for (const float a : special_values()) {
    for (const float b : special_values()) {
      x.push_back(a);
      y.push_back(b);
    }
  }
  for (const ScalarOp op : {kAdd, kSub, kMul, kDiv, kMin, kMax})
    expect_accurate(op, x, y, within(0));
  expect_accurate(kPow, x, y, within(2));
}

TEST(CpuVectorMath, PowerIsAccurateUpToOverflow) {
  Random random(2);
  Values x;
  Values y;
  for (int i = 0; i < 30000; ++i) {
    const double logarithm = random.real(-1, 1) * random.pick({1e-3, 1.0, 88.0});
    const double exponent = random.real(-105, 90) / logarithm;
    x.push_back(static_cast<float>(std::exp(logarithm) * random.pick({1, 1, -1})));
    y.push_back(static_cast<float>(random.pick({exponent, std::round(exponent)})));
  }
  expect_accurate(ScalarOp::kPow, x, y, within(4));
}

}  // namespace
}  // namespace oarlock::test
