#include "compiler/passes/passes.h"

#include "program/primitives/math.h"
#include "program/primitives/window.h"
#include "tests/compiler/test_module.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

using namespace passes;
using enum ScalarOp;
using ir::Builder;
using ir::Val;
using ir::Vals;

struct Passes : testing::Test, test::TestModule {
  // The text after the passes, without its types and sizes, from a new line on.
  std::string after(Vals results, std::initializer_list<void (*)(ir::Module&)> passes) {
    module.main.results = std::move(results);
    for (const auto pass : passes) pass(module);
    ir::verify(module);
    const std::string text = "\n" + to_string(module);
    std::string brief;
    for (size_t i = 0; i < text.size();) {
      if (text.compare(i, 2, ": ") == 0) {
        i = text.find(']', i) + 1;
      } else {
        brief += text[i++];
      }
    }
    return brief;
  }

  // As the importer makes it, of [N, C, L].
  Val conv(Val x, Val weights) {
    const Attributes attributes{{"kernel", Ints{weights->dim(0).constant()}},
                                {"strides", Ints{1}},
                                {"dilations", Ints{1}},
                                {"groups", int64_t{1}},
                                {"channels", weights->dim(2).constant()},
                                {"weights", "plain"}};
    Val y = b.apply(prim::kConv, {b.move_axis(x, 1, 2), weights}, attributes, {0, 0});
    return b.move_axis(y, 2, 1);
  }

  // What is built next comes from a source node of its own.
  void next_operator() {
    b.origins = {static_cast<int32_t>(module.source_names.size())};
    module.source_names.emplace_back("node");
  }

  const Dim n = module.new_size_symbol();
};

int occurrences(const std::string& text, std::string_view part) {
  int count = 0;
  for (size_t i = text.find(part); i != std::string::npos; i = text.find(part, i + 1)) ++count;
  return count;
}

TEST_F(Passes, TheTextShowsTypesAttributesSizesAndBlocks) {
  Val x = input({n, 2});
  module.main.results = b.branch(
      input({}, DType::kBool), [&](Builder& inner) { return Vals{inner.softmax(x, -1)}; },
      [&](Builder& inner) {
        return Vals{inner.reshape(x, {2 * n, 1})};
      });
  EXPECT_EQ(to_string(module), R"(main(%0: float32[s0, 2], %1: bool[]) {
  %2: float32[s1, s2] = if(%1) defines=[s1, s2]
    block() {
      %3: float32[s0, 2] = softmax(%0) axis=1
      return %3
    }
    block() {
      %4: float32[2*s0, 1] = reshape(%0) dims=[2*s0, 1]
      return %4
    }
  return %2
}
)");
}

TEST_F(Passes, DeadCodeGoesUnlessItDefinesASizeInUse) {
  Val x = input({n});
  b.map(kExp, {x});
  b.read_sizes(input({1}, DType::kInt64));
  const Dims sizes = b.read_sizes(input({1}, DType::kInt64));
  EXPECT_EQ(after({b.reshape(x, sizes)}, {eliminate_dead_code}), R"(
main(%0, %1, %2) {
  read_dims(%2) defines=[s2]
  %3 = reshape(%0) dims=[s2]
  return %3
}
)");
}

TEST_F(Passes, EqualNodesMerge) {
  Val x = input({n, 2});
  EXPECT_EQ(
      after({b.softmax(x, 0), b.softmax(x, 1), b.softmax(x, 0)}, {eliminate_common_subexpressions}),
      R"(
main(%0) {
  %1 = softmax(%0) axis=0
  %2 = softmax(%0) axis=1
  return %1, %2, %1
}
)");
}

TEST_F(Passes, AReshapeMovesAheadOfATransposeAndASlice) {
  Val x = input({n, 8});
  EXPECT_EQ(after({b.reshape(b.transpose(x, {1, 0}), {2, 4, n}),
                   b.reshape(b.slice(x, 1, 4, 4), {n, 2, 2})},
                  {simplify_views}),
            R"(
main(%0) {
  %1 = reshape(%0) dims=[s0, 2, 4]
  %2 = transpose(%1) perm=[1, 2, 0]
  %3 = reshape(%0) dims=[s0, 4, 2]
  %4 = slice(%3) steps=[1, 1, 1] dims=[0, 2, 0, s0, 2, 2]
  return %2, %4
}
)");
}

TEST_F(Passes, TransposesJoinAcrossAReshape) {
  Val heads = b.reshape(b.transpose(input({2, n, 3}), {0, 2, 1}), {6, n});
  EXPECT_EQ(after({b.transpose(heads, {1, 0})}, {simplify_views}), R"(
main(%0) {
  %1 = transpose(%0) perm=[1, 0, 2]
  %2 = reshape(%1) dims=[s0, 6]
  return %2
}
)");
}

TEST_F(Passes, ANormTakesItsScaleAndBakesOnlyItsEpsilon) {
  Val x = input({n, 4});
  Val epsilon = weight("epsilon", {}, 0.25);
  Val scale = weight("scale", {4});
  Val centered = b.sub(x, b.reduce("mean", x, {1}));
  Val spread = b.add(b.reduce("mean", b.mul(centered, centered), {1}), epsilon);
  Val y = b.mul(b.div(centered, b.map(kSqrt, {spread})), scale);
  EXPECT_EQ(after({b.mul(y, b.map(kSigmoid, {y}))}, {recognize_functions}), R"(
main(%0) {
  %1 = norm(%0, @scale) axis=1, center=1, epsilon=0.25
  %2 = map(%1) program={silu($0)}
  return %2
}
)");
  EXPECT_TRUE(epsilon->constant->baked);
  EXPECT_FALSE(scale->constant->baked);
}

TEST_F(Passes, AttentionReadsRepeatedHeadsOnce) {
  Val q = input({1, 6, n, 8});
  Val kv = b.reshape(b.broadcast(input({1, 2, 1, n, 8}), {1, 2, 3, n, 8}), {1, 6, n, 8});
  Val scores = b.add(b.div(b.matmul(q, b.move_axis(kv, 2, 3)), 4), input({n}));
  EXPECT_EQ(after({b.matmul(b.softmax(scores, -1), kv)},
                  {recognize_attention, eliminate_common_subexpressions}),
            R"(
main(%0, %1, %2) {
  %3 = reshape(%1) dims=[1, 2, s0, 8]
  %4 = attention(%0, %3, %3, %2) scale=0.25
  %5 = transpose(%4) perm=[0, 2, 1, 3]
  return %5
}
)");
}

TEST_F(Passes, AnImageStaysChannelsLastEvenIfATypicalOneWouldBeTooSmall) {
  Val y = b.max(conv(input({2, 3, n}), weight("wide", {100, 3, 4})), 0);
  y = conv(b.softmax(b.concat({y, y}, 1), 1), weight("narrow", {1, 8, 5}));
  const std::string text = after({y}, {choose_layouts});
  EXPECT_EQ(occurrences(text, "transpose("), 2) << text;
  EXPECT_EQ(occurrences(text, "axis=2"), 2) << text;
}

TEST_F(Passes, APixelShuffleBetweenConvolutionsIsOneTranspose) {
  Val y = b.reshape(conv(input({2, 3, n}), weight("first", {1, 3, 8})), {2, 4, 2, n});
  y = b.max(b.reshape(b.move_axis(y, 2, 3), {2, 4, 2 * n}), 0);
  y = conv(y, weight("second", {1, 4, 5}));
  const std::string text = after({y}, {choose_layouts});
  EXPECT_EQ(occurrences(text, "transpose("), 3) << text;
}

TEST_F(Passes, OnlyZerosAroundAnImageJoinItsConvolution) {
  Val x = input({2, 3, n});
  const auto padded = [&](const Dims& before, double fill, int64_t channels) {
    Val image = b.pad(x, before, {0, 0, 1}, b.scalar(DType::kFloat32, fill));
    return conv(image, weight("w", {3, channels, 4}));
  };
  const std::string text =
      after({padded({0, 0, 2}, 0, 3), padded({0, 0, 2}, 1, 3), padded({0, 1, 2}, 0, 4)},
            {eliminate_dead_code, fold_padding});
  EXPECT_EQ(occurrences(text, "pad("), 2) << text;
  EXPECT_EQ(occurrences(text, "weights=plain dims=[2, 1]"), 1) << text;
}

TEST_F(Passes, AScaleMovesIntoTheWeightsAndThoseIntoPrepare) {
  Val product = b.matmul(input({n, 2}), weight("w", {2, 3}));
  Val y = b.mul(b.add(product, weight("bias", {3})), weight("scale", {3}));
  EXPECT_EQ(after({y}, {fold_channel_scales, fold_constants, eliminate_dead_code}), R"(
prepare() {
  %0 = map(@w, @scale) program={mul($0, $1)}
  %1 = map(@bias, @scale) program={mul($0, $1)}
  return %0, %1
}
main(%2) {
  %3 = matmul(%2, %0)
  %4 = map(%3, %1) program={add($0, $1)}
  return %4
}
)");
}

TEST_F(Passes, SingleConstantsEnterProgramsAndKeepTheirRank) {
  EXPECT_EQ(after({b.map(kPow, {input({n}), weight("three", {1, 1}, 3)})}, {simplify_maps}), R"(
main(%0) {
  %1 = map(%0) program={mul(mul($0, $0), $0)}
  %2 = reshape(%1) dims=[1, s0]
  return %2
}
)");
}

TEST_F(Passes, MapsMergeUnlessThatRepeatsWork) {
  Val x = input({n, 4});
  Val small = b.map(kExp, {input({4})});
  Val shared = b.map(kTanh, {x});
  Val twice = b.add(shared, small);
  EXPECT_EQ(after({b.mul(twice, b.map(kNeg, {twice})), shared}, {fuse_maps}), R"(
main(%0, %1) {
  %2 = map(%1) program={exp($0)}
  %3 = map(%0) program={tanh($0)}
  %4 = map(%3, %2) program={t2 = add($0, $1); mul(t2, neg(t2))}
  return %4, %3
}
)");
}

TEST_F(Passes, AnEpilogueReachesThroughAReshape) {
  Val product = b.reshape(b.matmul(input({n, 2, 3}), weight("w", {3, 4})), {2 * n, 4});
  EXPECT_EQ(after({b.max(b.add(product, weight("bias", {4})), 0)}, {fuse_epilogues}), R"(
main(%0) {
  %1 = matmul(%0, @w, @bias) epilogue={max(add($0, $1), 0)}
  %2 = reshape(%1) dims=[2*s0, 4]
  return %2
}
)");
}

TEST_F(Passes, WeightsArePackedInPanels) {
  Val y = b.matmul(input({n, 2}), weight("w", {2, 20}));
  EXPECT_EQ(after({y}, {pack_weights}), R"(
main(%0) {
  %1 = pad(@w, float32[]{0}) mode=constant dims=[0, 0, 0, 12]
  %2 = reshape(%1) dims=[2, 2, 16]
  %3 = transpose(%2) perm=[1, 0, 2]
  %4 = matmul(%0, %3) packed_columns=20
  return %4
}
)");
}

TEST_F(Passes, AViewIsCopiedOnlyForWhatTakesNoStrides) {
  Val x = input({n, 4});
  Val turned = b.transpose(x, {1, 0});
  EXPECT_EQ(after({b.matmul(turned, x), b.softmax(b.slice(x, 1, 0, 2), 1), b.slice(x, 0, 1, 1)},
                  {materialize_views}),
            R"(
main(%0) {
  %1 = transpose(%0) perm=[1, 0]
  %2 = matmul(%1, %0)
  %3 = slice(%0) steps=[1, 1] dims=[0, 0, s0, 2]
  %4 = copy(%3)
  %5 = softmax(%4) axis=1
  %6 = slice(%0) steps=[1, 1] dims=[1, 0, 1, 4]
  return %2, %5, %6
}
)");
}

TEST_F(Passes, HalfPrecisionRoundsOnlyAtTheEndAndWhereTheModelCasts) {
  next_operator();
  Val y = b.softmax(input({n, 2}, DType::kFloat16), 1);
  next_operator();
  y = b.mul(b.transpose(y, {1, 0}), 3);
  next_operator();
  y = b.cast(y, DType::kFloat32);
  next_operator();
  y = b.cast(y, DType::kFloat16);
  next_operator();
  EXPECT_EQ(after({b.add(y, 1)}, {widen_half_precision}), R"(
main(%0) {
  %1 = map(%0) program={cast($0, float32)}
  %2 = softmax(%1) axis=1
  %3 = transpose(%2) perm=[1, 0]
  %4 = map(%3) program={mul($0, 3)}
  %5 = map(%4) program={cast($0, float16)}
  %6 = map(%5) program={cast($0, float32)}
  %7 = map(%6) program={add($0, 1)}
  %8 = map(%7) program={cast($0, float16)}
  return %8
}
)");
}

TEST_F(Passes, WeightsAreNeverBakedIn) {
  Val y = b.mul(conv(input({n, 3, 9}), weight("w", {3, 3, 4})), weight("scale", {4, 1}));
  module.main.results = {b.matmul(b.add(y, weight("shift", {4, 1})), weight("last", {7, 2}))};
  run_pipeline(module, true);
  EXPECT_EQ(module.prepare.results.size(), 3);
  for (const ir::Constant& constant : module.constants())
    EXPECT_TRUE(constant.name.empty() || !constant.baked) << constant.name;
}

TEST_F(Passes, WithoutOptimisationNothingIsPreparedOrFused) {
  Val y = b.matmul(input({n, 2}), b.map(kNeg, {weight("w", {2, 3})}));
  EXPECT_EQ(after({b.max(y, 0)}, {[](ir::Module& m) { run_pipeline(m, false); }}),
            R"(
main(%0) {
  %1 = map(@w) program={neg($0)}
  %2 = matmul(%0, %1)
  %3 = map(%2) program={max($0, 0)}
  return %3
}
)");
}

struct Verifier : Passes {
  void SetUp() override {
    module.main.results = {last};
    ir::verify(module);
  }

  Val first = b.softmax(input({n, 2}), 0);
  Val last = b.softmax(first, 1);
};

TEST_F(Verifier, RejectsAUseBeforeTheDefinition) {
  std::swap(module.main.nodes[0], module.main.nodes[1]);
  EXPECT_ERROR(ir::verify(module), kInternal, "used where it is not defined");
}

TEST_F(Verifier, RejectsAValueThatLeavesItsBlock) {
  const auto body = [&](Builder& inner) { return Vals{inner.softmax(last, 0)}; };
  module.main.results = b.branch(input({}, DType::kBool), body, body);
  ir::verify(module);
  module.main.results = module.main.nodes.back()->blocks[0].results;
  EXPECT_ERROR(ir::verify(module), kInternal, "used where it is not defined");
}

TEST_F(Verifier, RejectsABranchWithoutResults) {
  const auto body = [&](Builder&) { return Vals{last}; };
  b.branch(input({}, DType::kBool), body, body)[0]->producer->blocks[1].results.clear();
  EXPECT_ERROR(ir::verify(module), kInternal, "too few values");
}

TEST_F(Verifier, RejectsASecondDefinition) {
  module.main.nodes.push_back(first->producer);
  EXPECT_ERROR(ir::verify(module), kInternal, "defined twice");
}

TEST_F(Verifier, RejectsADeadNode) {
  first->producer->is_dead = true;
  EXPECT_ERROR(ir::verify(module), kInternal, "dead node");
}

TEST_F(Verifier, RejectsAnUnboundSymbol) {
  b.reshape(last, {module.new_size_symbol()});
  EXPECT_ERROR(ir::verify(module), kInternal, "before it is bound");
}

TEST_F(Verifier, RejectsAWrongType) {
  last->type.shape[1] = 3;
  EXPECT_ERROR(ir::verify(module), kInternal, "disagree with the shape rule");
}

}  // namespace
}  // namespace oarlock
