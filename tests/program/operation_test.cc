#include "program/format/operation.h"

#include <gtest/gtest.h>

#include <set>

#include "program/check_operation.h"
#include "program/primitive_table.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

Operation operation_with_every_kind_of_attribute() {
  ScalarProgram program;
  program.apply(ScalarOp::kMax,
                {program.input(0, DType::kFloat32), program.constant(DType::kFloat32, -1.5)});
  return {&prim::kMap,
          {{"program", program},
           {"integer", int64_t{-7}},
           {"number", 0.1},
           {"text", std::string("a\0b", 3)},
           {"ints", Ints{INT64_MIN, 0, INT64_MAX}},
           {"no ints", Ints{}},
           {"doubles", Doubles{1e300, -0.5}},
           {"strings", Strings{"", "x"}}}};
}

TEST(PrimitiveTable, NamesAreUnique) {
  for (const Primitive* primitive : all_primitives())
    EXPECT_EQ(&find_primitive(primitive->name), primitive);
  EXPECT_ERROR(find_primitive("loop"), kModel, "no primitive 'loop'");
}

TEST(OperationFormat, RoundTrips) {
  const Operation op = operation_with_every_kind_of_attribute();
  const Operation decoded = format::decode_operation(format::encode_operation(op));
  EXPECT_EQ(decoded.primitive, op.primitive);
  EXPECT_TRUE(decoded.attributes.entries() == op.attributes.entries());
}

TEST(OperationFormat, DamageIsAModelErrorOrAnotherOperation) {
  const std::string bytes = format::encode_operation(operation_with_every_kind_of_attribute());
  std::set<ErrorKind> kinds;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    try {
      to_string(format::decode_operation(damaged).attributes);
    } catch (const Error& error) {
      kinds.insert(error.kind());
    }
  }
  EXPECT_EQ(kinds, std::set{ErrorKind::kModel});
}

TEST(CheckOperation, AppliesTheShapeRule) {
  const auto floats = [](Shape shape) { return Layout::dense(DType::kFloat32, std::move(shape)); };
  const auto check = [](const Operation& op, const std::vector<Layout>& inputs,
                        const Layout& output) {
    check_operation(op, inputs, {&output, 1}, {});
  };
  const Operation matmul{&prim::kMatMul};
  const Layout turned{DType::kFloat32, {3, 4}, {1, 3}};
  check(matmul, {floats({2, 3}), turned}, floats({2, 4}));
  EXPECT_ERROR(check(matmul, {floats({2, 5}), turned}, floats({2, 4})), kModel, "cannot multiply");
  EXPECT_ERROR(check(matmul, {floats({2, 3}), turned}, floats({2, 3})), kModel, "it gives");
  EXPECT_ERROR(check(matmul, {floats({3, 3}), turned}, turned), kModel, "must be dense");
  EXPECT_ERROR(check({&prim::kSoftmax, {{"axis", int64_t{0}}}}, {turned}, floats({3, 4})), kModel,
               "must be dense");
  EXPECT_ERROR(check({&prim::kReshape}, {floats({})}, floats({})), kModel, "no kernel");
}

}  // namespace
}  // namespace oarlock
