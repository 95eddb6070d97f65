#include <gtest/gtest.h>

#include <algorithm>

#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "program/verify/foreign.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

// main(x: float32[n, 4]): three softmaxes in a row, as three chains, and a transposed view of x.
class VerifyForeign : public testing::Test {
 protected:
  static constexpr int32_t kN = 0, kFour = 1;

  VerifyForeign() {
    program_.devices = {"cpu"};
    program_.signature = {{{"x", {}}}, 1, {{"y", {}}}, {}};
    program_.prepare.code = {{Opcode::kReturn}};
    program_.prepare.lists = {{}};
    program_.main = {1,     2,   1, {{Opcode::kSizeOf}, {Opcode::kLaunch}, {Opcode::kReturn}},
                     {{1}}, {{}}};
    Region& r = region();
    r.integers = {0, 4};
    r.symbols = {{0, kN}};
    r.tensors = {{DType::kFloat32, {kN, kFour}, Storage::kRegister, 0, 0},
                 {DType::kFloat32, {kN, kFour}, Storage::kArena, 0, 1},
                 {DType::kFloat32, {kN, kFour}, Storage::kArena, 1, 2},
                 {DType::kFloat32, {kN, kFour}, Storage::kOwned, 0, 3},
                 {DType::kFloat32, {kFour, kN}, Storage::kView, 0, 0}};
    r.views = {{{&prim::kTranspose, {{"perm", Ints{1, 0}}}}, 0}};
    for (int32_t i = 0; i < 3; ++i)
      r.steps.push_back({{&prim::kSoftmax, {{"axis", int64_t{1}}}}, {i}, {i + 1}});
    r.chains = {{{0}, {1}, 0}, {{1}, {2}, 1}, {{2}, {}, 1}};
    r.block_devices = {0, 0};
    r.exports = {{3, 1}};
  }

  Region& region() { return program_.main.regions[0]; }
  void verify() { verify_foreign(program_); }

  int32_t compute(DimOp op, int32_t a, int32_t b) {
    const int32_t target = constant(0);
    region().size_code.push_back({op, target, a, b, 0});
    return target;
  }
  int32_t constant(int64_t value) {
    region().integers.push_back(value);
    return static_cast<int32_t>(region().integers.size() - 1);
  }

  bool passes_checks(int64_t n) {
    std::vector<int64_t> v = region().integers;
    v[kN] = n;
    for (const SizeInstruction& i : region().size_code)
      v[i.target] = evaluate(i.op, v[i.a], v[i.b], v[i.c]);
    return std::ranges::all_of(region().checks, [&](const SizeCheck& c) { return v[c.holds]; });
  }

  Program program_;
};

TEST_F(VerifyForeign, AddsNothingToASoundProgram) {
  verify();
  EXPECT_TRUE(region().checks.empty() && region().size_code.empty());
}

TEST_F(VerifyForeign, AddsTheCheckThatIsMissing) {
  region().tensors[3].shape[0] = kFour;
  verify();
  EXPECT_TRUE(passes_checks(4));
  EXPECT_FALSE(passes_checks(5));
}

TEST_F(VerifyForeign, DoesNotCancelWhatSaturatesInARun) {
  const int32_t huge = compute(DimOp::kAdd, kN, constant(INT64_MAX));
  region().tensors[3].shape[0] = compute(DimOp::kAdd, huge, constant(-INT64_MAX));
  verify();
  EXPECT_FALSE(passes_checks(5));
}

TEST_F(VerifyForeign, RefusesAWrongShape) {
  region().tensors[3].shape[1] = constant(3);
  EXPECT_ERROR(verify(), kModel, "wrong shape");
}

TEST_F(VerifyForeign, RefusesStringsMadeOfBytes) {
  region().tensors[3].dtype = DType::kString;
  EXPECT_ERROR(verify(), kModel, "wrong type");
}

TEST_F(VerifyForeign, RefusesStridesThatAKernelDoesNotTake) {
  region().steps[0].inputs = {4};
  EXPECT_ERROR(verify(), kModel, "not dense");
}

TEST_F(VerifyForeign, RefusesAStridedResult) {
  region().exports[0].tensor = 4;
  EXPECT_ERROR(verify(), kModel, "not dense");
}

TEST_F(VerifyForeign, RefusesAResultThatIsNeverWritten) {
  region().steps.pop_back();
  region().chains = {{{0, 1}, {}, 0}};
  EXPECT_ERROR(verify(), kModel, "never written");
}

TEST_F(VerifyForeign, RefusesToFreeAnInputUnderItsKernel) {
  region().exports[0].target = 0;
  EXPECT_ERROR(verify(), kModel, "its own input");
}

TEST_F(VerifyForeign, FollowsPathsOfChains) {
  region().steps[2].inputs = {1};
  verify();
  region().chains = {{{0}, {1}, 0}, {{1}, {}, 1}, {{2}, {}, 0}};
  EXPECT_ERROR(verify(), kModel, "would race");
}

TEST_F(VerifyForeign, RefusesToReuseABlockThatMayBeInUse) {
  region().steps[1].inputs = {0};
  region().tensors[2].index = 0;
  verify();
  region().chains = {{{0}, {}, 0}, {{1, 2}, {}, 0}};
  EXPECT_ERROR(verify(), kModel, "would race");
}

TEST_F(VerifyForeign, RefusesAWeightOfAnotherShape) {
  program_.globals = {{Layout::dense(DType::kFloat32, {2, 4})}};
  program_.constants = {{Tensor::allocate(DType::kFloat32, {2, 4})}};
  program_.prepare.code = {{Opcode::kStoreConstant}, {Opcode::kReturn}};
  region().tensors[0].storage = Storage::kGlobal;
  EXPECT_ERROR(verify(), kModel, "another type or shape");
}

TEST_F(VerifyForeign, RefusesAFormatWithAWidth) {
  region().checks = {{kN, kN, kN, "{:999999999}", -1}};
  EXPECT_ERROR(verify(), kModel, "not fit to print");
}

TEST_F(VerifyForeign, RefusesALoopThatCannotBeStopped) {
  program_.main.code[0] = {Opcode::kJumpIfZero, 0, 0};
  EXPECT_ERROR(verify(), kModel, "could not be stopped");
}

TEST_F(VerifyForeign, RefusesToCallWhatIsNotBuiltIn) {
  program_.strings = {std::string(kSpecializeFunction)};
  program_.main.code[0] = {Opcode::kCall};
  EXPECT_ERROR(verify(), kModel, "not built in");
}

TEST_F(VerifyForeign, RefusesAHugeFrame) {
  program_.main.register_count = INT32_MAX;
  EXPECT_ERROR(verify(), kModel, "impossible size");
}

}  // namespace
}  // namespace oarlock
