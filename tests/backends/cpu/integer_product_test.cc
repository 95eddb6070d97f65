// The primitives of program/primitives/integer.h, which only the CPU has, and what only
// convolutions ask of its product.
#include <cmath>

#include "backends/cpu/integer/byte_dot.h"
#include "backends/cpu/integer/byte_product.h"
#include "program/primitives/integer.h"
#include "tests/backends/suite/product_cases.h"

namespace oarlock::test {
namespace {

using enum DType;

struct Product {
  Product(Random& random, DType left, Shape shape, int64_t columns)
      : op{&prim::kIntegerMatMul, {{"dtype", as_attribute(kInt32)}}}, dims{shape.back(), columns} {
    const double lowest = left == kInt8 ? -128 : 0;
    const double most_zero = random.pick({0, 127});
    // The filling of the last group is not zero, and must not count.
    inputs = {random.tensor(left, shape, lowest, lowest + 255),
              random.tensor(kInt8, {ceil_div(columns, 16), ceil_div(dims[0], 4), 16, 4}, -128, 127),
              random.tensor(left, {}, lowest, lowest + random.pick({0, 255})),
              per_column(random, kInt32, -most_zero, most_zero),
              per_column(random, kInt32, -5000, 5000)};
  }

  // Gives each matrix of the left side one of its own on the right.
  void pair_up(Random& random) {
    Shape shape = inputs[0].shape();
    shape.resize(shape.size() - 2);
    for (const int64_t size : inputs[1].shape()) shape.push_back(size);
    inputs[1] = random.tensor(kInt8, shape, -128, 127);
  }

  Tensor per_column(Random& random, DType dtype, double low, double high) const {
    return random.tensor(dtype, random.pick<Shape>({{}, {1}, {dims[1]}, {dims[1]}}), low, high);
  }

  Operation op;
  std::vector<int64_t> dims;
  std::vector<Tensor> inputs;
};

Product random_product(Random& random) {
  const int64_t rows = random.pick({random.integer(1, 14), random.integer(31, 45)});
  const int64_t depth = random.pick({random.integer(0, 40), random.integer(120, 150)});
  const Shape shape = random.pick<Shape>({{rows, depth}, {rows, depth}, {2, 3, rows, depth}});
  Product product(random, random.pick({kUInt8, kInt8}), shape, random.integer(1, 100));
  product.pair_up(random);
  return product;
}

TEST(IntegerMatMul, SumsAreExactAtEveryEdge) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Product product = random_product(random);
    ASSERT_TRUE(matches_everywhere(product.op, product.inputs, product.dims)) << trial;
  }
}

TEST(IntegerMatMul, SumsAreExactAcrossBlocksAndSlices) {
  Random random(2);
  for (const auto& [shape, columns] : std::vector<std::pair<Shape, int64_t>>{
           {{3, 45, 130}, 40}, {{33, 1030}, 37}, {{5, 515}, 400}, {{8200}, 20}}) {
    const Product product(random, kUInt8, shape, columns);
    EXPECT_TRUE(matches_everywhere(product.op, product.inputs, product.dims)) << to_string(shape);
  }
}

TEST(IntegerMatMul, ExtremeValuesDoNotSaturate) {
  Random random(3);
  for (const int64_t rows : {1, 7, 40}) {
    Product product(random, kUInt8, {rows, 256}, 32);
    for (uint8_t& code : std::span(product.inputs[0].data<uint8_t>(), rows * 256))
      code = random.pick({0, 255, 255});
    for (int8_t& code : std::span(product.inputs[1].data<int8_t>(), 256 * 32))
      code = static_cast<int8_t>(random.pick({-128, -128, 127}));
    for (const double zero_point : {0, 255}) {
      product.inputs[2] = random.tensor(kUInt8, {}, zero_point, zero_point);
      EXPECT_TRUE(matches_everywhere(product.op, product.inputs, product.dims));
    }
  }
}

TEST(IntegerMatMul, FloatsTakeEveryEpilogue) {
  Random random(4);
  for (int trial = 0; trial < 3 * kEpilogues; ++trial) {
    Product product = random_product(random);
    product.op.attributes.set("dtype", as_attribute(kFloat32));
    // add_epilogue() numbers its extras as if two inputs came before them.
    std::vector<Tensor> extras(2);
    Shape result = product.inputs[0].shape();
    result.back() = product.dims[1];
    add_epilogue(trial % kEpilogues, result, random, product.op, extras);
    product.inputs.push_back(product.per_column(random, kFloat32, 1e-6, 2e-5));
    product.inputs.insert(product.inputs.end(), extras.begin() + 2, extras.end());
    ASSERT_TRUE(matches_everywhere(product.op, product.inputs, product.dims)) << trial;
  }
}

TEST(IntegerMatMul, CodesRoundAndSaturate) {
  Random random(5);
  for (int trial = 0; trial < 30; ++trial) {
    Product product = random_product(random);
    const DType dtype = random.pick({kUInt8, kInt8});
    const int64_t lowest = dtype == kInt8 ? -128 : 0;
    product.op.attributes = {{"dtype", as_attribute(dtype)},
                             {"zero_point", lowest + random.integer(0, 255)},
                             {"lower", lowest + random.pick({0, 100})},
                             {"upper", lowest + random.pick({180, 255})}};
    // A power of two gives ties.
    product.inputs.push_back(trial % 3 == 0 ? random.tensor(kFloat32, {}, 0x1p-7, 0x1p-7)
                                            : product.per_column(random, kFloat32, 1e-4, 2e-3));
    product.inputs.push_back(
        random.with_special_values(product.per_column(random, kFloat32, -9, 9), 0.3));
    ASSERT_TRUE(matches_everywhere(product.op, product.inputs, product.dims)) << trial;
  }
}

TEST(DynamicQuantize, MatchesTheReference) {
  Random random(6);
  const Operation op{&prim::kDynamicQuantize};
  for (const int64_t count : {0, 1, 31, 64, 333, 50001}) {
    for (const auto& [low, high] : {std::pair{-1.0, 3.0}, {1.0, 2.0}, {-5.0, -4.0}, {0.0, 0.0}})
      EXPECT_TRUE(matches_everywhere(op, {random.tensor(kFloat32, {count}, low, high)}, {}, {}, 0));
    for (const float special : {NAN, INFINITY, -INFINITY}) {
      const Tensor x = random.tensor(kFloat32, {count + 1});
      x.data<float>()[random.integer(0, count)] = special;
      EXPECT_TRUE(matches_everywhere(op, {x}, {}, {}, 0)) << special << " among " << count;
    }
  }
}

// Where a quotient that is one bit off would give another code.
TEST(DynamicQuantize, DividesExactlyNextToTies) {
  constexpr int kNeighbours = 5;
  Random random(8);
  for (int trial = 0; trial < 100; ++trial) {
    const double magnitude = random.pick({1e-37, 1e-17, 1.0, 1.0, 1.0, 1e19, 1e38});
    const Tensor x = random.tensor(kFloat32, {255 * kNeighbours + 1}, magnitude, 2 * magnitude);
    float* values = x.data<float>();
    const float scale = *values++ / 255;
    for (int code = 0; code < 255; ++code) {
      float value = std::nextafter(std::nextafter((code + 0.5F) * scale, 0.0F), 0.0F);
      for (int i = 0; i < kNeighbours; ++i, value = std::nextafter(value, INFINITY))
        *values++ = value;
    }
    ASSERT_TRUE(matches_everywhere({&prim::kDynamicQuantize}, {x}, {}, {}, 0)) << scale;
  }
}

// A processor with a dot product never picks the widened tiles itself.
std::vector<cpu::ByteProduct> products_of_every_kind() {
  std::vector<cpu::ByteProduct> products;
  for (const cpu::Isa isa : cpu::available_isas()) {
    products.emplace_back(isa);
    if (cpu::has_byte_dot(isa)) products.emplace_back(isa, cpu::widened_tiles(isa));
  }
  return products;
}

void multiply(cpu::ByteProduct& product, const cpu::gemm::ProductSize& size, const cpu::ByteRows& a,
              const Tensor& weights, const cpu::ByteTarget& target) {
  product.prepare(size, 1);
  ASSERT_EQ(product.partition().blocks(), 1);
  const Tensor scratch = Tensor::allocate(kUInt8, {static_cast<int64_t>(product.scratch_bytes())});
  product.multiply(a, {weights.data<int8_t>()}, target, product.partition().block(0),
                   scratch.data());
}

int8_t weight_at(const Tensor& weights, int64_t k, int64_t n) {
  return weights
      .data<int8_t>()[((n / 16 * weights.layout.dim(1) + k / 4) * 16 + n % 16) * 4 + k % 4];
}

TEST(ByteProduct, EveryKindOfTileIsExact) {
  Random random(9);
  for (const int64_t rows : {1, 4, 5, 15, 32, 47}) {
    const int64_t depth = random.integer(125, 140), columns = random.integer(33, 120);
    const Tensor left = random.tensor(kUInt8, {rows, depth}, 0, 255);
    const Tensor weights =
        random.tensor(kInt8, {ceil_div(columns, 16), ceil_div(depth, 4), 16, 4}, -128, 127);
    const cpu::ByteRows a{.data = left.data<uint8_t>(),
                          .row_stride = depth,
                          .length = depth,
                          .zero_point = random.pick({0, 77, 255})};
    std::vector<int32_t> expected(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t k = 0; k < depth; ++k) {
        expected[i] +=
            (a.data[i / columns * depth + k] - a.zero_point) * weight_at(weights, k, i % columns);
      }
    }
    for (cpu::ByteProduct& product : products_of_every_kind()) {
      std::vector<int32_t> sums(expected.size());
      multiply(product, {1, rows, columns, depth}, a, weights,
               {.sums = sums.data(), .row_stride = columns});
      EXPECT_EQ(sums, expected) << product.method() << " on " << rows << " rows";
    }
  }
}

// Rows of 30 runs of 21, some of them padding, cross a slice in the middle of a run.
TEST(ByteProduct, ReadsRunsThroughATableAndAddsAResidual) {
  constexpr int64_t kRows = 35, kColumns = 37, kLength = 21, kSegments = 30;
  constexpr int64_t kDepth = kLength * kSegments, kGroups = (kDepth + 3) / 4;
  constexpr int32_t kZero = -7;
  Random random(7);
  const Tensor pool = random.tensor(kInt8, {500}, -128, 127);
  const Tensor weights = random.tensor(kInt8, {3, kGroups, 16, 4}, -128, 127);
  const Tensor others = random.tensor(kInt8, {kRows, kColumns}, -128, 127);
  std::vector<const uint8_t*> table(kSegments * kRows);
  for (const uint8_t*& run : table)
    run = random.integer(0, 4) == 0 ? nullptr : pool.data<uint8_t>() + random.integer(0, 400);
  const float scale = 0x1p-10F;

  for (const bool rounds_product : {true, false}) {
    std::vector<uint8_t> expected;
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      int32_t sum = 0;
      for (int64_t k = 0; k < kDepth; ++k) {
        const uint8_t* run = table[k / kLength * kRows + i / kColumns];
        const int32_t a = run ? static_cast<int8_t>(run[2 + k % kLength]) - kZero : 0;
        sum += a * weight_at(weights, k, i % kColumns);
      }
      float x = static_cast<float>(sum) * scale;
      if (rounds_product) x = std::clamp(std::nearbyint(x), -100.0F, 155.0F);
      x = x * 0.5F + static_cast<float>(others.data<int8_t>()[i] - 3) * 0.25F;
      expected.push_back(static_cast<uint8_t>(std::clamp(std::nearbyint(x) + 20, 20.0F, 255.0F)));
    }
    for (cpu::ByteProduct& product : products_of_every_kind()) {
      std::vector<uint8_t> codes(expected.size());
      const cpu::ByteRows a{.length = kLength,
                            .segments = kSegments,
                            .table = table.data(),
                            .table_stride = kRows,
                            .offset = 2,
                            .is_signed = true,
                            .zero_point = kZero};
      const cpu::ByteTarget target{.scales = {&scale, false},
                                   .codes = codes.data(),
                                   .row_stride = kColumns,
                                   .rounding = {100, 0, 255},
                                   .residual = {.data = others.data<uint8_t>(),
                                                .is_signed = true,
                                                .zero_point = 3,
                                                .scale = 0.25F,
                                                .product_scale = 0.5F,
                                                .rounds_product = rounds_product,
                                                .rounding = {20, 20, 255}}};
      multiply(product, {1, kRows, kColumns, kDepth}, a, weights, target);
      EXPECT_EQ(codes, expected) << product.method();
    }
  }
}

}  // namespace
}  // namespace oarlock::test
