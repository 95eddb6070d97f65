#include "backends/reference/scalar_loops.h"

#include <cmath>
#include <cstring>

#include "base/element.h"
#include "base/math.h"
#include "tests/backends/kernel_harness.h"
#include "tests/expect_error.h"

namespace oarlock::test {
namespace {

using enum ScalarOp;

template <class T>
T compute(ScalarOp op, T a, T b = 0) {
  const void* operands[] = {&a, &b};
  T result{};
  reference::scalar_loop(op, dtype_of<T>(), dtype_of<T>())(operands, &result, 1);
  return result;
}

std::vector<DType> numeric_types() {
  std::vector<DType> types;
  for (size_t code = 0; code < kDTypeCount; ++code) {
    const auto type = dtype_from_onnx(static_cast<int64_t>(code));
    if (type && type != DType::kString) types.push_back(*type);
  }
  return types;
}

TEST(ScalarLoops, EveryOperationHasALoopForEveryTypeThatItAccepts) {
  for (auto op = kCast; op <= kSilu; op = static_cast<ScalarOp>(static_cast<int>(op) + 1)) {
    for (const DType type : numeric_types()) {
      if (!accepts(op, type)) continue;
      EXPECT_NE(reference::scalar_loop(op, type, type).function, nullptr) << name_of(op);
    }
  }
}

TEST(ScalarLoops, IntegersWrap) {
  EXPECT_EQ(compute(kAdd, kInt64Max, int64_t{1}), kInt64Min);
  EXPECT_EQ(compute<uint16_t>(kMul, 65535, 65535), 1);
  EXPECT_EQ(compute(kDiv, kInt64Min, int64_t{-1}), kInt64Min);
  EXPECT_EQ(compute(kMod, INT32_MIN, -1), 0);
  EXPECT_EQ(compute(kFmod, INT32_MIN, -1), 0);
  EXPECT_EQ(compute(kAbs, INT32_MIN), INT32_MIN);
  EXPECT_EQ(compute<uint8_t>(kDiv, 255, 255), 1);
  EXPECT_EQ(compute(kPow, 3, 21), 1870418611);
  EXPECT_EQ(compute(kPow, 2, -1), 0);
  EXPECT_EQ(compute(kPow, -1, -3), -1);
  for (const ScalarOp op : {kDiv, kMod, kFmod}) {
    EXPECT_ERROR(compute(op, 1, 0), kInput, "division by zero");
  }
}

TEST(ScalarLoops, RemaindersTakeTheRightSign) {
  EXPECT_EQ(compute(kDiv, -7, 2), -3);
  EXPECT_EQ(compute(kMod, -7, 3), 2);
  EXPECT_EQ(compute(kMod, 7, -3), -2);
  EXPECT_EQ(compute(kFmod, -7, 3), -1);
  EXPECT_EQ(compute(kMod, -7.5, 2.0), 0.5);
  EXPECT_EQ(compute(kFmod, -7.5, 2.0), -1.5);
}

TEST(ScalarLoops, LongShiftsEmptyTheValue) {
  EXPECT_EQ(compute(kShiftLeft, 1, 31), INT32_MIN);
  EXPECT_EQ(compute(kShiftLeft, 1, 32), 0);
  EXPECT_EQ(compute(kShiftLeft, 1, -1), 0);
  EXPECT_EQ(compute(kShiftRight, -8, 1), -4);
  EXPECT_EQ(compute(kShiftRight, -8, 99), -1);
  EXPECT_EQ(compute<uint8_t>(kShiftRight, 255, 8), 0);
}

TEST(ScalarLoops, FloatsKeepNanAndTheirRange) {
  for (const ScalarOp op : {kMin, kMax}) {
    EXPECT_TRUE(std::isnan(compute(op, NAN, 1.0F)) && std::isnan(compute(op, 1.0F, NAN)));
  }
  EXPECT_TRUE(std::isnan(compute(kSign, NAN)));
  EXPECT_EQ(compute(kRound, 2.5F), 2);
  EXPECT_EQ(compute(kSoftplus, 1000.0), 1000);
  EXPECT_EQ(compute(kSigmoid, -1000.0), 0);
  EXPECT_NEAR(compute(kGelu, 1.0), 0.8413447460685429, 1e-15);
  EXPECT_NEAR(compute(kGeluTanh, 1.0), 0.8411919906082768, 1e-15);
}

// Random bits reach every exponent, and both ends of every range.
TEST(CastLoops, AgreeWithTheElementFunctions) {
  Random random(1);
  for (const DType from : numeric_types()) {
    Tensor x = random.tensor(from, {1500});
    for (int64_t i = 0; i < 1000 && from != DType::kBool; ++i) {
      const uint64_t bits = random.bits() >> (64 - info_of(from).bits);
      std::memcpy(x.data() + i * size_of(from), &bits, size_of(from));
    }
    x = random.with_special_values(x, 0.02);
    const Doubles reals = x.to_doubles();
    const Ints integers = x.to_ints();
    for (const DType to : numeric_types()) {
      for (const bool saturate : {false, true}) {
        const Tensor actual = Tensor::allocate(to, x.shape());
        const Tensor expected = Tensor::allocate(to, x.shape());
        const void* source = x.data();
        reference::cast_loop(from, to, saturate)(&source, actual.data(), x.count());
        for (int64_t i = 0; i < x.count(); ++i) {
          std::byte* element = expected.data() + i * size_of(to);
          const bool beyond_int64 = reals[i] > 0 && integers[i] < 0 && (saturate || is_float(to));
          if (is_float(from) || beyond_int64) {
            store_double(to, element, reals[i], saturate);
          } else {
            store_int(to, element, integers[i], saturate);
          }
        }
        ASSERT_TRUE(tensors_match(actual, expected, 0)) << name_of(from) << " to " << name_of(to);
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::test
