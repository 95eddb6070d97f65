#include <gtest/gtest.h>

#include "compiler/passes/passes.h"

#include "api/devices.h"
#include "compiler/ir/builder.h"

namespace oarlock::passes {
namespace {

using ir::Val;

constexpr int32_t kDevice = 1;

class PlacementPass : public ::testing::Test {
 protected:
  std::string placed() {
    PlacementLog log;
    place(module, log);
    ir::verify(module);
    return "\n" + to_string(module);
  }

  ir::Module module{{target_for("cpu"), target_for("reference")}};
  ir::Builder b{module, module.main.nodes};
  Val x = module.main.parameters.emplace_back(
      module.new_value(Type::tensor(DType::kFloat32, {module.new_size_symbol()})));
};

TEST_F(PlacementPass, MarkersBecomeOneCopyForEachCrossingAndASecondRunChangesNothing) {
  Val first = b.add(x, 1);
  b.on_device = kDevice;
  Val second = b.mul(first, b.sub(first, b.from_dim(x->dim(0), DType::kFloat32)));
  b.on_device = ir::kUnmarked;
  module.main.results = {b.add(second, first), second};
  EXPECT_NE(to_string(module).find("on_device=reference"), std::string::npos);
  const std::string text = placed();
  EXPECT_EQ(text, R"(
main(%0: float32[s0]) {
  %1: float32[s0] = to_device(%0) on cpu
  %2: float32[s0] = map(%1) program={add($0, 1)} on cpu
  %3: float32[s0] = device_copy(%2) on reference
  %4: int64[] = from_dims() dtype=int64, shape=[] dims=[s0] on cpu
  %5: float32[] = map(%4) program={cast($0, float32)} on cpu
  %6: float32[] = device_copy(%5) on reference
  %7: float32[s0] = map(%3, %6) program={sub($0, $1)} on reference
  %8: float32[s0] = map(%3, %7) program={mul($0, $1)} on reference
  %9: float32[s0] = device_copy(%8) on cpu
  %10: float32[s0] = map(%9, %2) program={add($0, $1)} on cpu
  return %10, %8
}
)");
  EXPECT_EQ(placed(), text);
}

TEST_F(PlacementPass, AnInvariantIsCopiedOutsideEveryLoop) {
  Val invariant = b.add(x, 1);
  b.on_device = kDevice;
  module.main.results =
      b.loop(b.from_dim(3), nullptr, {x}, [&](ir::Builder& outer, Val, const ir::Vals& carried) {
        return ir::LoopStep{
            nullptr, outer.loop(b.from_dim(2), nullptr, carried,
                                [&](ir::Builder& inner, Val, const ir::Vals& total) {
                                  return ir::LoopStep{nullptr, {inner.add(total[0], invariant)}};
                                })};
      });
  const std::string text = placed();
  EXPECT_LT(text.rfind("device_copy"), text.find("loop("));
  EXPECT_EQ(placed(), text);
}

TEST_F(PlacementPass, ALongChainNeedsNoStack) {
  constexpr int kLength = 50'000;
  Val value = x;
  for (int i = 0; i < kLength; ++i) {
    b.on_device = i % 2;
    value = b.add(value, 1);
  }
  module.main.results = {value};
  EXPECT_EQ(run_pipeline(module, true).copies.size(), kLength - 1);
}

}  // namespace
}  // namespace oarlock::passes
