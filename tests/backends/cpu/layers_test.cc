// The sampling and signal kernels, on every instruction set.
#include "backends/cpu/cpu.h"
#include "base/math.h"
#include "program/primitives/sampling.h"
#include "program/primitives/signal.h"
#include "tests/backends/kernel_harness.h"

namespace oarlock::cpu {
namespace {

constexpr DType kFloat = DType::kFloat32;

class LayersTest : public testing::TestWithParam<Isa> {
 protected:
  static test::KernelChecker checker(const Primitive& primitive, Attributes attributes = {}) {
    const auto create = [](const KernelRequest& request) {
      return create_kernel(request, GetParam());
    };
    return {create, {&primitive, std::move(attributes)}};
  }

  test::Random random_{7};
};

TEST_P(LayersTest, SampleSurvivesAnyCoordinate) {
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* padding : {"zeros", "border", "reflection"}) {
      test::KernelChecker kernel =
          checker(prim::kSample,
                  {{"mode", mode}, {"padding", padding}, {"align_corners", random_.integer(0, 1)}});
      for (const Shape& shape : {Shape{2, 1, 5, 19}, Shape{3, 6, 7, 1}, Shape{1, 0, 2, 3}}) {
        const Tensor points = random_.tensor(kFloat, {shape[0], 300, 2}, -20, 20);
        EXPECT_TRUE(kernel.matches_reference(
            {random_.tensor(kFloat, shape), random_.with_special_values(points)}));
      }
    }
  }
}

TEST_P(LayersTest, BoxPool) {
  for (const char* kind : {"mean", "max", "element_max"}) {
    for (const int64_t samples : {0, 2}) {
      test::KernelChecker kernel = checker(
          prim::kBoxPool,
          {{"kind", kind}, {"rows", int64_t{3}}, {"columns", int64_t{2}}, {"samples", samples}});
      for (const double reach : {15.0, 1e30}) {
        EXPECT_TRUE(kernel.matches_reference({random_.tensor(kFloat, {2, 9, 11, 21}),
                                              random_.tensor(kFloat, {50, 4}, -reach / 4, reach),
                                              random_.tensor(DType::kInt64, {50}, 0, 1)}));
      }
    }
  }
}

TEST_P(LayersTest, Recurrent) {
  for (const int64_t gates : {3, 4}) {
    test::KernelChecker kernel =
        checker(prim::kRecurrent, {{"cell", gates == 4 ? "lstm" : "gru"}, {"reverse", int64_t{1}}});
    for (const auto& [batch, units] : {std::pair{1, 1}, {2, 21}, {51, 40}, {1, 215}, {9, 215}}) {
      const int64_t directions = random_.integer(1, 2);
      const Shape state{directions, batch, units};
      EXPECT_TRUE(kernel.matches_reference(
          {random_.tensor(kFloat, {3, batch, directions, gates, units}),
           random_.tensor(kFloat, {directions, ceil_div(units, 16), gates, units, 16}, -0.2, 0.2),
           random_.tensor(DType::kInt32, {batch}, batch == 1 ? 3 : 0, 3),
           random_.tensor(kFloat, state),
           random_.tensor(kFloat, gates == 4 ? state : Shape{directions, units})}));
    }
  }
}

TEST_P(LayersTest, LinearAttention) {
  for (const bool has_rate : {false, true}) {
    test::KernelChecker kernel = checker(prim::kLinearAttention);
    for (const int64_t tokens : {0, 1, 9}) {
      for (const int64_t query_heads : {2, 8}) {
        std::vector inputs{random_.tensor(kFloat, {2, tokens, query_heads, 7}),
                           random_.tensor(kFloat, {2, tokens, 2, 7}),
                           random_.tensor(kFloat, {2, tokens, 4, 83}),
                           random_.tensor(kFloat, {2, 4, 7, 83}),
                           random_.tensor(kFloat, {2, tokens, 4, random_.pick({1, 7})})};
        if (has_rate) inputs.push_back(random_.tensor(kFloat, {2, tokens, 4}));
        EXPECT_TRUE(kernel.matches_reference(inputs));
      }
    }
  }
}

TEST_P(LayersTest, Fourier) {
  test::KernelChecker kernel = checker(prim::kFourier, {{"inverse", int64_t{1}}});
  for (const int64_t length : {1, 6, 128, 131, 400}) {
    for (const int64_t parts : {1, 2}) {
      const Tensor x = random_.tensor(kFloat, {random_.integer(1, 19), length, parts});
      EXPECT_TRUE(kernel.matches_reference({x}, {random_.integer(1, length)}));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, LayersTest, testing::ValuesIn(available_isas()),
                         [](const auto& info) { return std::string(name_of(info.param)); });

}  // namespace
}  // namespace oarlock::cpu
