#include "program/scalar_program.h"

#include "program/attributes.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

using enum ScalarOp;

ScalarProgram square_of_sum(DType type) {
  ScalarProgram program;
  const int32_t first = program.input(0, type);
  const int32_t sum = program.apply(kAdd, {first, program.constant(type, 2)});
  program.apply(kMul, {sum, sum});
  return program;
}

TEST(ScalarProgram, SharesEqualInstructionsAndDropsUnusedOnes) {
  ScalarProgram program;
  const int32_t x = program.input(1, DType::kFloat32);
  program.apply(kExp, {program.input(0, DType::kFloat32)});
  const int32_t once = program.inline_program(square_of_sum(DType::kFloat32), {&x, 1});
  EXPECT_EQ(program.inline_program(square_of_sum(DType::kFloat32), {&x, 1}), once);
  program.apply(kNeg, {once});
  program.finish(once);
  EXPECT_EQ(to_string(program), "t2 = add($1, 2); mul(t2, t2)");
  EXPECT_EQ(program.code.size(), 4);
}

TEST(ScalarProgram, RefusesIllTypedOperands) {
  ScalarProgram program;
  const int32_t real = program.input(0, DType::kFloat32);
  const int32_t integer = program.input(1, DType::kInt64);
  const int32_t half = program.input(2, DType::kFloat16);
  EXPECT_ERROR(program.apply(kAdd, {real, integer}), kModel, "float32 and int64");
  EXPECT_ERROR(program.apply(kSqrt, {integer}), kModel, "not defined on int64");
  EXPECT_ERROR(program.apply(kNeg, {half}), kModel, "not defined on float16");
  EXPECT_ERROR(program.apply(kSelect, {real, real, real}), kModel, "must be bool");
  EXPECT_ERROR(program.convert(kBitcast, real, DType::kInt64), kModel, "sizes differ");
}

TEST(ScalarProgram, VerifyRefusesDamage) {
  const std::vector<DType> inputs{DType::kInt32};
  square_of_sum(DType::kInt32).verify(inputs);
  const auto verify_after = [&](auto damage) {
    ScalarProgram program = square_of_sum(DType::kInt32);
    damage(program.code);
    program.verify(inputs);
  };
  EXPECT_ERROR(verify_after([](auto& code) { code.clear(); }), kModel, "malformed");
  EXPECT_ERROR(verify_after([](auto& code) { code[0].immediate = 1; }), kModel, "malformed");
  EXPECT_ERROR(verify_after([](auto& code) { code[2].operands[0] = 2; }), kModel, "malformed");
  EXPECT_ERROR(verify_after([](auto& code) { code[2].operands[0] = -1; }), kModel, "malformed");
  EXPECT_ERROR(verify_after([](auto& code) { code[3].op = ScalarOp{200}; }), kModel, "malformed");
  EXPECT_ERROR(verify_after([](auto& code) { code[3].dtype = DType::kBool; }), kModel, "malformed");
  EXPECT_ERROR(verify_after([](auto& code) { code[1].dtype = DType{200}; }), kModel, "malformed");
}

TEST(ScalarProgram, OnlyIntegerDivisionMayFail) {
  for (const DType type : {DType::kInt32, DType::kFloat32}) {
    ScalarProgram program = square_of_sum(type);
    EXPECT_FALSE(program.may_fail());
    program.apply(kMod, {0, 3});
    EXPECT_EQ(program.may_fail(), type == DType::kInt32);
  }
}

TEST(Attributes, HashByContentInAnyOrder) {
  const auto digest = [](const Attributes& attributes) {
    Hasher hasher;
    attributes.hash_into(hasher);
    return hasher.finish();
  };
  const Attributes attributes{{"kind", "sum"}, {"axes", Ints{1, 2}}};
  EXPECT_EQ(to_string(attributes), "axes=[1, 2], kind=sum");
  EXPECT_EQ(digest(attributes), digest({{"axes", Ints{1, 2}}, {"kind", "sum"}}));
  EXPECT_NE(digest({{"a", Strings{"ab", "c"}}}), digest({{"a", Strings{"a", "bc"}}}));
  EXPECT_NE(digest({{"a", int64_t{0}}}), digest({{"a", 0.0}}));
  EXPECT_ERROR(attributes.integer("kind"), kModel, "'kind'");
  EXPECT_EQ(to_string(Attributes{{"dtype", "odd"}}), "dtype=odd");
}

}  // namespace
}  // namespace oarlock
