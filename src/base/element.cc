#include "base/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/math.h"

namespace oarlock {
namespace {

static_assert(std::endian::native == std::endian::little);

enum class Specials {
  kIeee,             // The top exponent holds infinities and NaNs.
  kNanAllOnes,       // No infinity; the top code is NaN.
  kNanNegativeZero,  // No infinity and no negative zero, whose code is NaN.
  kNone,
};

struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  uint64_t max_finite_code() const {
    if (specials == Specials::kIeee) return sign_bit() - (uint64_t{1} << mantissa_bits) - 1;
    return sign_bit() - (specials == Specials::kNanAllOnes ? 2 : 1);
  }
  uint64_t nan_code(uint64_t sign) const {
    if (specials == Specials::kIeee) {
      return sign | (max_finite_code() + 1) | (uint64_t{1} << (mantissa_bits - 1));
    }
    if (specials == Specials::kNanAllOnes) return sign | (sign_bit() - 1);
    return specials == Specials::kNone ? sign ^ sign_bit() : sign_bit();
  }
};

FloatFormat format_of(DType type) {
  switch (type) {
    // clang-format off
    case DType::kFloat16: return {5, 10, 15, Specials::kIeee};
    case DType::kBFloat16: return {8, 7, 127, Specials::kIeee};
    case DType::kFloat8E4M3FN: return {4, 3, 7, Specials::kNanAllOnes};
    case DType::kFloat8E4M3FNUZ: return {4, 3, 8, Specials::kNanNegativeZero};
    case DType::kFloat8E5M2: return {5, 2, 15, Specials::kIeee};
    case DType::kFloat8E5M2FNUZ: return {5, 2, 16, Specials::kNanNegativeZero};
    case DType::kFloat6E2M3: return {2, 3, 1, Specials::kNone};
    case DType::kFloat6E3M2: return {3, 2, 3, Specials::kNone};
    case DType::kFloat4E2M1: return {2, 1, 1, Specials::kNone};
    // clang-format on
    default:
      fail(ErrorKind::kModel, "{} is not a number type", name_of(type));
  }
}

double decode(const FloatFormat& format, uint64_t code) {
  const uint64_t magnitude = code & (format.sign_bit() - 1);
  const double sign = (code & format.sign_bit()) ? -1 : 1;
  if (format.specials == Specials::kNanNegativeZero && code == format.sign_bit()) return NAN;
  if (magnitude > format.max_finite_code()) {
    const bool infinite =
        format.specials == Specials::kIeee && magnitude == format.max_finite_code() + 1;
    return std::copysign(infinite ? INFINITY : NAN, sign);
  }
  const uint64_t one = uint64_t{1} << format.mantissa_bits;
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const uint64_t mantissa = (magnitude & (one - 1)) | (exponent > 0 ? one : 0);
  return sign * std::ldexp(static_cast<double>(mantissa),
                           std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

uint64_t encode(const FloatFormat& format, double value, bool saturate) {
  const uint64_t sign = std::signbit(value) ? format.sign_bit() : 0;
  if (std::isnan(value)) return format.nan_code(sign);
  uint64_t code = format.max_finite_code() + 1;
  if (std::isfinite(value)) {
    const int exponent = std::max(value == 0 ? -2000 : std::ilogb(value), 1 - format.bias);
    const double steps =
        std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
    // The hidden bit in `steps` carries into the exponent field, as does rounding up.
    code = (static_cast<uint64_t>(exponent + format.bias - 1) << format.mantissa_bits) +
           static_cast<uint64_t>(steps);
  }
  if (code > format.max_finite_code()) {
    if (saturate || format.specials == Specials::kNone) return sign | format.max_finite_code();
    if (format.specials != Specials::kIeee) return format.nan_code(sign);
    return sign | (format.max_finite_code() + 1);
  }
  return code == 0 && format.specials == Specials::kNanNegativeZero ? 0 : sign | code;
}

// float8_e8m0 is a bare exponent: no sign, no zero.
uint64_t encode_power_of_two(double value, bool saturate) {
  constexpr uint64_t kNan = 255;
  if (std::isnan(value)) return kNan;
  const double magnitude = std::abs(value);
  if (magnitude == 0) return saturate ? 0 : kNan;
  if (std::isinf(magnitude)) return saturate ? kNan - 1 : kNan;
  int exponent = std::ilogb(magnitude);
  if (std::ldexp(magnitude, -exponent) >= 1.5) ++exponent;
  if (exponent > 127) return saturate ? kNan - 1 : kNan;
  return std::max(exponent + 127, 0);
}

uint64_t load_code(DType type, const void* element) {
  return visit_width(type, [&](auto code) {
    std::memcpy(&code, element, sizeof(code));
    return uint64_t{code};
  });
}

void store_code(DType type, void* element, uint64_t code) {
  code &= ~uint64_t{0} >> (64 - info_of(type).bits);
  visit_width(type, [&](auto width) { std::memcpy(element, &code, sizeof(width)); });
}

int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return kInt64Max;
  return value <= -0x1p63 ? kInt64Min : static_cast<int64_t>(value);
}

}  // namespace

double load_as_double(DType type, const void* element) {
  const uint64_t code = load_code(type, element);
  if (type == DType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(code));
  if (type == DType::kFloat64) return std::bit_cast<double>(code);
  if (type == DType::kUInt64) return static_cast<double>(code);
  if (type == DType::kFloat8E8M0) {
    return code == 255 ? NAN : std::ldexp(1.0, static_cast<int>(code) - 127);
  }
  if (is_integer(type) || type == DType::kBool) {
    return static_cast<double>(load_as_int(type, element));
  }
  return decode(format_of(type), code);
}

int64_t load_as_int(DType type, const void* element) {
  if (type == DType::kBool) return load_code(type, element) != 0;
  if (!is_integer(type)) return truncate(load_as_double(type, element));
  const int unused = 64 - info_of(type).bits;
  const uint64_t high = load_code(type, element) << unused;
  return is_signed_integer(type) ? static_cast<int64_t>(high) >> unused
                                 : static_cast<int64_t>(high >> unused);
}

void store_double(DType type, void* element, double value, bool saturate) {
  if (type == DType::kFloat64) {
    store_code(type, element, std::bit_cast<uint64_t>(value));
  } else if (type == DType::kFloat32) {
    if (saturate) value = std::clamp(value, lowest_finite(type), max_finite(type));
    store_code(type, element, std::bit_cast<uint32_t>(static_cast<float>(value)));
  } else if (type == DType::kBool) {
    store_code(type, element, value != 0);
  } else if (type == DType::kUInt64 && value >= 0x1p63) {
    store_code(type, element, value >= 0x1p64 ? ~uint64_t{0} : static_cast<uint64_t>(value));
  } else if (is_integer(type)) {
    store_int(type, element, truncate(value), saturate);
  } else if (type == DType::kFloat8E8M0) {
    store_code(type, element, encode_power_of_two(value, saturate));
  } else {
    store_code(type, element, encode(format_of(type), value, saturate));
  }
}

void store_int(DType type, void* element, int64_t value, bool saturate) {
  if (type == DType::kFloat32) {  // Directly: going through double would round twice.
    store_code(type, element, std::bit_cast<uint32_t>(static_cast<float>(value)));
  } else if (is_integer(type)) {
    if (saturate)
      value = std::clamp(value, truncate(lowest_finite(type)), truncate(max_finite(type)));
    store_code(type, element, static_cast<uint64_t>(value));
  } else {
    store_double(type, element, static_cast<double>(value), saturate);
  }
}

double max_finite(DType type) {
  if (type == DType::kFloat32) return std::numeric_limits<float>::max();
  if (type == DType::kFloat64) return std::numeric_limits<double>::max();
  if (type == DType::kFloat8E8M0) return 0x1p127;
  if (type == DType::kBool) return 1;
  if (is_integer(type)) return std::ldexp(1.0, info_of(type).bits - is_signed_integer(type)) - 1;
  const FloatFormat format = format_of(type);
  return decode(format, format.max_finite_code());
}

double lowest_finite(DType type) {
  if (type == DType::kFloat8E8M0) return 0x1p-127;
  if (is_float(type)) return -max_finite(type);
  return is_signed_integer(type) ? -std::ldexp(1.0, info_of(type).bits - 1) : 0;
}

}  // namespace oarlock
