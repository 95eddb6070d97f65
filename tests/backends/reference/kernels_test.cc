// The oracle itself, against results worked out by hand.
#include <cmath>

#include "backends/reference/reference.h"
#include "core/strings.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"
#include "tests/backends/kernel_harness.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

Tensor floats(Shape shape, const Doubles& values) {
  return Tensor::from_doubles(DType::kFloat32, std::move(shape), values);
}
Tensor ints(Shape shape, const Ints& values, DType dtype = DType::kInt64) {
  return Tensor::from_ints(dtype, std::move(shape), values);
}

Tensor run(const Primitive& primitive, const Attributes& attributes,
           const std::vector<Tensor>& inputs, const Ints& dims = {}) {
  return reference::evaluate({&primitive, attributes}, inputs, dims)[0];
}

testing::AssertionResult is(const Tensor& actual, const Tensor& expected) {
  return tensors_match(actual, expected, 1e-6);
}

ScalarProgram sum_of_two() {
  ScalarProgram program;
  const int32_t first = program.input(0, DType::kFloat32);
  program.apply(ScalarOp::kAdd, {first, program.input(1, DType::kFloat32)});
  return program;
}

Attributes window(const Ints& kernel, int64_t stride, int64_t dilation, Attributes others) {
  others.set("kernel", kernel);
  others.set("strides", Ints(kernel.size(), stride));
  others.set("dilations", Ints(kernel.size(), dilation));
  return others;
}

Attributes conv(const Ints& kernel, int64_t groups, int64_t channels, const std::string& weights) {
  return window(kernel, 1, 1, {{"groups", groups}, {"channels", channels}, {"weights", weights}});
}

// Each row followed by zeros, as the one panel of a packed matrix.
Doubles in_a_panel(const Doubles& matrix, size_t columns) {
  Doubles panel(matrix.size() / columns * prim::kPanelWidth);
  for (size_t i = 0; i < matrix.size(); ++i) {
    panel[i / columns * prim::kPanelWidth + i % columns] = matrix[i];
  }
  return panel;
}

TEST(Reference, MapBroadcastsAcrossItsBlocks) {
  Random random(1);
  const Tensor rows = random.tensor(DType::kFloat32, {700, 1});
  const Tensor columns = floats({3}, {10, 20, 30});
  Doubles sums;
  for (const double row : rows.to_doubles())
    sums.insert(sums.end(), {row + 10, row + 20, row + 30});
  const Attributes add{{"program", sum_of_two()}};
  EXPECT_TRUE(is(run(prim::kMap, add, {rows, random.strided(columns)}), floats({700, 3}, sums)));
}

TEST(Reference, MatMul) {
  const Tensor a = floats({2, 1, 2}, {1, 2, 3, 4});
  const Doubles b{1, 0, 2, 0, 1, 3};
  EXPECT_TRUE(
      is(run(prim::kMatMul, {}, {a, floats({2, 3}, b)}), floats({2, 1, 3}, {1, 2, 8, 3, 4, 18})));
  EXPECT_TRUE(is(run(prim::kMatMul, {{"packed_columns", int64_t{3}}, {"epilogue", sum_of_two()}},
                     {a, floats({1, 2, 16}, in_a_panel(b, 3)), floats({3}, {10, 20, 30})}),
                 floats({2, 1, 3}, {11, 22, 38, 13, 24, 48})));
  EXPECT_TRUE(
      is(run(prim::kMatMul, {}, {floats({1, 0}, {}), floats({0, 1}, {})}), floats({1, 1}, {0})));
  const Tensor large = ints({1, 1}, {65537}, DType::kInt32);
  EXPECT_EQ(run(prim::kMatMul, {}, {large, large}).to_ints()[0], 131073);
}

TEST(Reference, Reduce) {
  const auto reduce = [](const char* kind, const Tensor& x) {
    return run(prim::kReduce, {{"kind", kind}, {"axes", Ints{0}}}, {x});
  };
  const Tensor x = floats({2, 2}, {1, NAN, 3, 4});
  EXPECT_TRUE(is(reduce("sum", x), floats({1, 2}, {4, NAN})));
  EXPECT_TRUE(is(reduce("max", x), floats({1, 2}, {3, NAN})));
  EXPECT_TRUE(is(reduce("mean", ints({2}, {-3, -4})), ints({1}, {-3})));
  EXPECT_TRUE(is(reduce("prod", ints({0}, {})), ints({1}, {1})));
  EXPECT_TRUE(is(reduce("mean", floats({0}, {})), floats({1}, {NAN})));
  EXPECT_TRUE(is(reduce("min", floats({0}, {})), floats({1}, {INFINITY})));
  EXPECT_EQ(reduce("max", ints({0}, {}, DType::kInt8)).to_ints()[0], -128);
}

TEST(Reference, SoftmaxAndNorm) {
  const Attributes first_axis{{"axis", int64_t{0}}};
  EXPECT_TRUE(is(run(prim::kSoftmax, first_axis,
                     {floats({2, 3}, {0, -INFINITY, 1, std::log(3), -INFINITY, INFINITY})}),
                 floats({2, 3}, {0.25, NAN, NAN, 0.75, NAN, NAN})));
  const Attributes norm{{"axis", int64_t{0}}, {"epsilon", 3.0}, {"center", int64_t{1}}};
  EXPECT_TRUE(
      is(run(prim::kNorm, norm, {floats({2}, {1, 3}), floats({2}, {2, 4}), floats({2}, {0, 1})}),
         floats({2}, {-1, 3})));
}

TEST(Reference, AttentionSharesHeadsAndZeroesMaskedRows) {
  const std::vector<Tensor> inputs{floats({1, 2, 2, 1}, {0, 0, 2 * std::log(3), 0}),
                                   floats({1, 1, 2, 1}, {0, 1}), floats({1, 1, 2, 1}, {4, 8}),
                                   floats({2, 1}, {0, -INFINITY})};
  EXPECT_TRUE(
      is(run(prim::kAttention, {{"scale", 0.5}}, inputs), floats({1, 2, 2, 1}, {6, 7, NAN, NAN})));
  EXPECT_TRUE(is(run(prim::kAttention, {{"scale", 0.5}, {"zero_nan_rows", int64_t{1}}}, inputs),
                 floats({1, 2, 2, 1}, {6, 7, 0, 0})));
}

TEST(Reference, PadRepeatsBeyondTheAxis) {
  const auto pad = [](const char* mode) {
    return run(prim::kPad, {{"mode", mode}}, {ints({3}, {1, 2, 3}), ints({}, {9})}, {4, 1})
        .to_ints();
  };
  EXPECT_EQ(pad("constant"), (Ints{9, 9, 9, 9, 1, 2, 3, 9}));
  EXPECT_EQ(pad("edge"), (Ints{1, 1, 1, 1, 1, 2, 3, 3}));
  EXPECT_EQ(pad("reflect"), (Ints{1, 2, 3, 2, 1, 2, 3, 2}));
  EXPECT_EQ(pad("wrap"), (Ints{3, 1, 2, 3, 1, 2, 3, 1}));
}

TEST(Reference, MovesElements) {
  const Tensor x = ints({2, 2}, {1, 2, 3, 4});
  const Attributes last_axis{{"axis", int64_t{1}}};
  EXPECT_TRUE(is(run(prim::kConcat, last_axis, {x, ints({2, 0}, {}), ints({2, 1}, {5, 6})}),
                 ints({2, 3}, {1, 2, 5, 3, 4, 6})));
  EXPECT_TRUE(is(run(prim::kGather, last_axis, {x, ints({}, {-1})}), ints({2}, {2, 4})));
  EXPECT_ERROR(run(prim::kGather, last_axis, {x, ints({}, {2})}), kInput, "index 2");
  EXPECT_EQ(run(prim::kTranspose, {{"perm", Ints{1, 0}}}, {x}).to_ints(), (Ints{1, 3, 2, 4}));
  EXPECT_EQ(run(prim::kSlice, {{"steps", Ints{1, -1}}}, {x}, {1, 1, 1, 2}).to_ints(), (Ints{4, 3}));
  const Tensor words = run(prim::kBroadcast, {}, {make_string_tensor({1}, {"oar"})}, {2});
  EXPECT_EQ(strings_of(words), (Strings{"oar", "oar"}));
}

TEST(Reference, GroupedConvInBothForms) {
  const Tensor x = floats({1, 3, 2}, {1, 10, 2, 20, 3, 30});
  const Tensor expected = floats({1, 3, 2}, {3, 40, 7, 100, 11, 160});
  EXPECT_TRUE(
      is(run(prim::kConv, conv({2}, 2, 2, "plain"), {x, floats({2, 1, 2}, {1, 2, 3, 4})}, {1, 0}),
         expected));
  EXPECT_TRUE(is(run(prim::kConv, conv({2}, 2, 2, "panels"),
                     {x, floats({2, 1, 2, 16}, in_a_panel({1, 3, 2, 4}, 1))}, {1, 0}),
                 expected));
}

TEST(Reference, WinogradWeightsMeanTheKernelThatTheyCameFrom) {
  const Doubles kernel{1, -2, 3, 4, 5, -6, 7, 8, 9};
  const Tensor x = Random(2).tensor(DType::kFloat32, {1, 4, 5, 1});
  const Ints pads{1, 0, 1, 2};
  const Tensor expected =
      run(prim::kConv, conv({3, 3}, 1, 1, "plain"), {x, floats({3, 3, 1, 1}, kernel)}, pads);
  for (const int64_t tile : {2, 4}) {
    const std::span<const double> g = prim::winograd_weight_transform(tile);
    const int64_t side = tile + 2;
    Doubles transformed(side * side);
    for (int64_t at = 0; at < side * side; ++at) {
      for (int tap = 0; tap < 9; ++tap) {
        transformed[at] += g[at / side * 3 + tap / 3] * kernel[tap] * g[at % side * 3 + tap % 3];
      }
    }
    Attributes attributes = conv({3, 3}, 1, 1, "winograd");
    attributes.set("tile", tile);
    const Tensor weights = floats({side * side, 1, 1, 16}, in_a_panel(transformed, 1));
    EXPECT_TRUE(is(run(prim::kConv, attributes, {x, weights}, pads), expected));
  }
}

TEST(Reference, ASeparableConvPadsWhatItHasExpanded) {
  ScalarProgram relu;
  relu.finish(relu.apply(ScalarOp::kMax,
                         {relu.input(0, DType::kFloat32), relu.constant(DType::kFloat32, 0)}));
  Attributes attributes = conv({2}, 2, 2, "interleaved");
  attributes.set("expanded", relu);
  attributes.set("filtered", relu);
  attributes.set("outputs", int64_t{1});
  // Expanded: [2, 2], [3, 1], [5, 0]. Filtered, with the bias: [6, 3], [11, 3], [18, 0].
  const std::vector inputs{
      floats({1, 3, 1}, {1, 2, 4}), floats({1, 1, 16}, in_a_panel({1, -1}, 2)),
      floats({2}, {1, 3}),          floats({1, 2, 16}, in_a_panel({1, 2, 3, 4}, 2)),
      floats({2}, {0, -5}),         floats({1, 2, 16}, in_a_panel({1, 100}, 1))};
  EXPECT_TRUE(
      is(run(prim::kSeparableConv, attributes, inputs, {1, 0}), floats({1, 3, 1}, {306, 311, 18})));
}

TEST(Reference, PoolCountsOnlyTheTapsThatItShould) {
  const auto pool = [](const Attributes& attributes) {
    return run(prim::kPool, window({3}, 2, 1, attributes), {floats({1, 4, 1}, {-3, -6, -9, -12})},
               {1, 1, 3})
        .to_doubles();
  };
  EXPECT_EQ(pool({{"kind", "max"}}), (Doubles{-3, -6, -12}));
  EXPECT_EQ(pool({{"kind", "mean"}}), (Doubles{-4.5, -9, -12}));
  EXPECT_EQ(pool({{"kind", "mean"}, {"count_padding", int64_t{1}}}), (Doubles{-3, -9, -6}));
}

TEST(Reference, OverlapAdd) {
  const Tensor columns = floats({1, 3, 2, 1}, {1, 2, 10, 20, 100, 200});
  EXPECT_TRUE(is(run(prim::kOverlapAdd, window({2}, 2, 2, {}), {columns}, {-1, 6}),
                 floats({1, 6, 1}, {0, 1, 0, 12, 0, 120})));
}

}  // namespace
}  // namespace oarlock::test
