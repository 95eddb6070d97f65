#include "base/element.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/math.h"

namespace oarlock {
namespace {

using enum DType;

constexpr DType kNarrowFloats[] = {kFloat16,        kBFloat16,   kFloat8E4M3FN,
                                   kFloat8E4M3FNUZ, kFloat8E5M2, kFloat6E2M3,
                                   kFloat8E5M2FNUZ, kFloat6E3M2, kFloat4E2M1};

double value_of(DType type, uint64_t code) { return load_as_double(type, &code); }

uint64_t code_of(DType type, double value, bool saturate = false) {
  uint64_t code = 0;
  store_double(type, &code, value, saturate);
  return code;
}

TEST(NarrowFloats, HaveThePublishedRanges) {
  EXPECT_EQ(max_finite(kFloat16), 65504);
  EXPECT_EQ(max_finite(kBFloat16), 0x1.fep127);
  EXPECT_EQ(max_finite(kFloat8E4M3FN), 448);
  EXPECT_EQ(max_finite(kFloat8E4M3FNUZ), 240);
  EXPECT_EQ(max_finite(kFloat8E5M2), 57344);
  EXPECT_EQ(max_finite(kFloat8E5M2FNUZ), 57344);
  EXPECT_EQ(max_finite(kFloat6E2M3), 7.5);
  EXPECT_EQ(max_finite(kFloat6E3M2), 28);
  EXPECT_EQ(max_finite(kFloat4E2M1), 6);
  EXPECT_EQ(value_of(kFloat16, 1), 0x1p-24);
  EXPECT_EQ(value_of(kFloat8E4M3FNUZ, 1), 0x1p-10);
  EXPECT_EQ(value_of(kFloat8E8M0, 0), 0x1p-127);
}

TEST(NarrowFloats, EveryCodeSurvivesARoundTrip) {
  for (const DType type : kNarrowFloats) {
    for (uint64_t code = 0; code >> info_of(type).bits == 0; ++code) {
      const double value = value_of(type, code);
      const uint64_t back = code_of(type, value);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(value_of(type, back)) : back == code)
          << name_of(type) << " " << code;
    }
  }
}

TEST(NarrowFloats, RoundToNearestEven) {
  for (const DType type : kNarrowFloats) {
    for (uint64_t code = 0; value_of(type, code) < max_finite(type); ++code) {
      const double middle = (value_of(type, code) + value_of(type, code + 1)) / 2;
      ASSERT_EQ(code_of(type, middle), code + code % 2) << name_of(type);
      ASSERT_EQ(code_of(type, std::nextafter(middle, 0)), code) << name_of(type);
      ASSERT_EQ(code_of(type, std::nextafter(middle, INFINITY)), code + 1) << name_of(type);
    }
  }
}

TEST(NarrowFloats, OverflowAsTheirFormatAllows) {
  EXPECT_EQ(value_of(kFloat16, code_of(kFloat16, 65519)), 65504);
  EXPECT_EQ(value_of(kFloat16, code_of(kFloat16, -65520)), -INFINITY);
  EXPECT_TRUE(std::isnan(value_of(kFloat8E4M3FN, code_of(kFloat8E4M3FN, 1e300))));
  EXPECT_EQ(value_of(kFloat4E2M1, code_of(kFloat4E2M1, INFINITY)), 6);
  EXPECT_EQ(code_of(kFloat8E5M2FNUZ, -1e-30), 0);
  for (const DType type : kNarrowFloats) {
    EXPECT_EQ(value_of(type, code_of(type, -INFINITY, true)), lowest_finite(type));
  }
}

TEST(Integers, WrapOrSaturate) {
  EXPECT_EQ(code_of(kInt4, -1.9), 0xf);
  EXPECT_EQ(value_of(kInt4, 0x8), -8);
  EXPECT_EQ(code_of(kUInt8, 300), 44);
  EXPECT_EQ(code_of(kUInt8, 300, true), 255);
  EXPECT_EQ(code_of(kInt2, -5, true), 2);
  EXPECT_EQ(code_of(kInt32, NAN), 0);
  EXPECT_EQ(code_of(kInt64, 1e30), kInt64Max);
  EXPECT_EQ(code_of(kUInt64, 0x1.8p63), uint64_t{3} << 62);
  EXPECT_EQ(code_of(kBool, NAN), 1);
}

TEST(Sizes, SaturateAndDivideDownwards) {
  EXPECT_EQ(saturating_add(kInt64Max, 1), kInt64Max);
  EXPECT_EQ(saturating_mul(kInt64Max, -2), kInt64Min);
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(floor_div(7, -2), -4);
  EXPECT_EQ(floor_div(kInt64Min, -1), kInt64Max);
  EXPECT_EQ(floor_div(1, 0), 0);
}

}  // namespace
}  // namespace oarlock
