#include <cmath>
#include <cstring>

#include "base/math.h"
#include "program/primitives/narrow.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

using enum DType;
using prim::kPanelWidth;
using prim::NarrowFormat;

std::vector<NarrowFormat> quantized_formats() {
  return choices<NarrowFormat>(3, {{kUInt4, 32, kFloat32},
                                   {kUInt8, 16, kFloat16, kUInt8},
                                   {kUInt4, 48, kFloat32, kFloat32},
                                   {kUInt4, 16, kFloat16},
                                   {kUInt4, 128, kFloat16, kUInt8},
                                   {kUInt8, 32, kFloat32},
                                   {kUInt8, 1024, kFloat32, kFloat32}});
}

Tensor random_weights(Random& random, const NarrowFormat& format, int64_t depth, int64_t columns) {
  const int64_t panels = ceil_div(columns, kPanelWidth);
  if (!format.is_quantized()) return random.tensor(format.element, {panels, depth, kPanelWidth});
  const Tensor packed =
      random.tensor(kUInt8, {panels, ceil_div(depth, format.block), format.record_bytes()}, 0, 255);
  const double step = 1 / static_cast<double>(format.middle_code());
  for (int64_t at = 0; at < packed.count(); at += format.record_bytes()) {
    const Tensor scales = random.tensor(format.scale, {kPanelWidth}, -step, step);
    std::memcpy(packed.data() + at, scales.data(), scales.layout.bytes());
    if (format.zero_point == kUnknown) continue;
    const Tensor zeros =
        random.tensor(format.zero_point, {kPanelWidth}, 0, (1 << format.bits()) - 1);
    std::memcpy(packed.data() + at + format.zero_points_offset(), zeros.data(),
                zeros.layout.bytes());
  }
  return packed;
}

Operation product_of(const NarrowFormat& format, int64_t columns, bool may_round = false) {
  Operation op{&prim::kNarrowMatMul, format.attributes()};
  op.attributes.set("columns", columns);
  if (may_round) op.attributes.set("may_round", int64_t{1});
  return op;
}

// The CPU rounds where it may, as the reference does. A GPU never does.
void expect_matches(const NarrowFormat& format, bool may_round, Random& random, const Shape& left,
                    int64_t columns, int epilogue) {
  SCOPED_TRACE(to_string(format.attributes()) + " " + to_string(left) + " by " +
               std::to_string(columns));
  Operation op = product_of(format, columns, may_round && !subjects()[0].device);
  std::vector inputs{random.tensor(kFloat32, left),
                     random_weights(random, format, left.back(), columns)};
  Shape output = left;
  output.back() = columns;
  add_epilogue(epilogue, output, random, op, inputs);
  EXPECT_TRUE(matches_everywhere(op, inputs));
}

void expect_matches_at_every_edge(const NarrowFormat& format, bool may_round) {
  Random random(1);
  for (int trial = 0; trial < trials(30); ++trial) {
    const int64_t rows = trial % 3 == 1 ? random.integer(33, 40) : random.integer(1, 12);
    const int epilogue = effort() == Effort::kFull ? trial % kEpilogues : 2;
    expect_matches(format, may_round, random, {rows, random.integer(20, 150)},
                   random.integer(20, 70), epilogue);
  }
  if (effort() == Effort::kEmulated) return;
  expect_matches(format, may_round, random, {1, 1}, 1, 2);
  expect_matches(format, may_round, random, {1, 1100}, 300, 2);
  expect_matches(format, may_round, random, {2, 19, 1101}, 150, 2);
}

TEST(NarrowMatMul, HalfPrecision) {
  for (const DType element : {kFloat16, kBFloat16}) expect_matches_at_every_edge({element}, false);
}

TEST(NarrowMatMul, Quantized) {
  for (const NarrowFormat& format : quantized_formats())
    expect_matches_at_every_edge(format, false);
}

TEST(NarrowMatMul, WithRoundedRows) {
  if (subjects()[0].device) return;
  for (const NarrowFormat& format : quantized_formats()) expect_matches_at_every_edge(format, true);
}

TEST(NarrowMatMul, ExtremeCodesDoNotSaturate) {
  Random random(2);
  for (const NarrowFormat format : {NarrowFormat{kUInt4, 32, kFloat32}, {kUInt8, 32, kFloat32}}) {
    const Tensor weights = random.tensor(kUInt8, {1, 1, format.record_bytes()}, 255, 255);
    std::fill_n(weights.data<float>(), kPanelWidth, 1.0F);
    for (const double x : {-127, 127}) {
      const double expected = 32 * x * static_cast<double>(format.middle_code() - 1);
      for (const Subject& subject : subjects()) {
        const Tensor y = subject.checker(product_of(format, 1, true))
                             .run({random.tensor(kFloat32, {1, 32}, x, x), weights}, {},
                                  {Layout::dense(kFloat32, {1, 1})})[0];
        EXPECT_EQ(y.to_doubles()[0], expected) << subject.name;
      }
    }
  }
}

TEST(NarrowMatMul, RoundingKeepsZerosAndNotANumber) {
  Random random(3);
  const NarrowFormat format{kUInt4, 32, kFloat32};
  const Tensor a = random.tensor(kFloat32, {3, 64}, 0, 0);
  a.data<float>()[64 + 37] = NAN;
  a.data<float>()[128 + 5] = INFINITY;
  for (const Subject& subject : subjects()) {
    const std::vector y = subject.checker(product_of(format, 1, true))
                              .run({a, random_weights(random, format, 64, 1)}, {},
                                   {Layout::dense(kFloat32, {3, 1})})[0]
                              .to_doubles();
    EXPECT_TRUE(y[0] == 0 && std::isnan(y[1]) && !std::isfinite(y[2])) << subject.name;
  }
}

}  // namespace
}  // namespace oarlock::test
