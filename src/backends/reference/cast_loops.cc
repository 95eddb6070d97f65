// Conversions. base/element.h defines them; the common pairs have quicker loops that agree with it.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/reference/scalar_loops.h"
#include "base/element.h"
#include "base/math.h"

namespace oarlock::reference {
namespace {

using Function = ScalarLoop::Function;

template <class From, class To, To (*convert)(From)>
void convert_each(const void* const* operands, void* result, size_t count, const ScalarLoop&) {
  const auto* x = static_cast<const From*>(operands[0]);
  for (size_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = convert(x[i]);
}

template <bool kSaturate>
void convert_any(const void* const* operands, void* result, size_t count, const ScalarLoop& loop) {
  for (size_t i = 0; i < count; ++i) {
    const std::byte* from = static_cast<const std::byte*>(operands[0]) + i * size_of(loop.from);
    std::byte* to = static_cast<std::byte*>(result) + i * size_of(loop.to);
    const bool by_value = loop.from == DType::kUInt64 && (kSaturate || !is_integer(loop.to));
    if (is_float(loop.from) || (by_value && load_as_int(loop.from, from) < 0)) {
      store_double(loop.to, to, load_as_double(loop.from, from), kSaturate);
    } else {
      store_int(loop.to, to, load_as_int(loop.from, from), kSaturate);
    }
  }
}

template <class From, class To>
To wrap(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::abs(x) < From{0x1p63}) return static_cast<To>(static_cast<int64_t>(x));
    To result{};
    store_double(dtype_of<To>(), &result, x);
    return result;
  } else {
    return static_cast<To>(x);
  }
}

// For integers of at most 32 bits, whose limits a double holds exactly.
template <class To>
To saturate(float x) {
  using Limits = std::numeric_limits<To>;
  return std::isnan(x) ? To{0}
                       : static_cast<To>(std::clamp<double>(x, Limits::min(), Limits::max()));
}

template <class From>
uint8_t is_nonzero(From x) {
  return x != 0;
}

constexpr uint32_t kFloatSign = 0x80000000;
constexpr uint32_t kFloatInfinity = 0x7f800000;

float from_half(uint16_t code) {
  const uint32_t sign = uint32_t{code} << 16 & kFloatSign;
  const uint32_t shifted = (code & 0x7fffU) << 13;
  if ((code & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | kFloatInfinity | shifted);
  const float magnitude = (code & 0x7c00) == 0 ? static_cast<float>(code & 0x3ff) * 0x1p-24F
                                               : std::bit_cast<float>(shifted + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude));
}

// Drops the low `bits` of `code`, rounding to nearest even.
uint32_t round_off(uint32_t code, int bits) {
  return (code + (1U << (bits - 1)) - 1 + (code >> bits & 1)) >> bits;
}

uint16_t to_half(float x) {
  const uint32_t sign = (std::bit_cast<uint32_t>(x) & kFloatSign) >> 16;
  const float magnitude = std::abs(x);
  uint32_t code = 0x7e00;
  if (magnitude < 0x1p-14F) {
    // Floats just above 0.5 are spaced as half's subnormals are, so the addition rounds.
    code = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else if (!std::isnan(x)) {
    code = std::min(round_off(std::bit_cast<uint32_t>(magnitude) - (112U << 23), 13), 0x7c00U);
  }
  return static_cast<uint16_t>(sign | code);
}

float from_bfloat(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16); }

uint16_t to_bfloat(float x) {
  const auto code = std::bit_cast<uint32_t>(x);
  return static_cast<uint16_t>(std::isnan(x) ? (code & kFloatSign) >> 16 | 0x7fc0
                                             : round_off(code, 16));
}

bool is_native(DType type) { return compute_type(type) == type; }

Function wrapping_function(DType from, DType to) {
  if (is_native(from) && is_native(to)) {
    return visit_native(from, [&]<class From>(From) -> Function {
      if (to == DType::kBool) return convert_each<From, uint8_t, is_nonzero<From>>;
      return visit_native(
          to, []<class To>(To) -> Function { return convert_each<From, To, wrap<From, To>>; });
    });
  }
  if (to == DType::kFloat32) {
    if (from == DType::kFloat16) return convert_each<uint16_t, float, from_half>;
    if (from == DType::kBFloat16) return convert_each<uint16_t, float, from_bfloat>;
  }
  if (from == DType::kFloat32) {
    if (to == DType::kFloat16) return convert_each<float, uint16_t, to_half>;
    if (to == DType::kBFloat16) return convert_each<float, uint16_t, to_bfloat>;
  }
  return convert_any<false>;
}

Function saturating_function(DType from, DType to) {
  if (from != DType::kFloat32 || !is_native(to) || !is_integer(to)) return convert_any<true>;
  return visit_native(to, []<class To>(To) -> Function {
    if constexpr (std::is_integral_v<To> && sizeof(To) <= 4) {
      return convert_each<float, To, saturate<To>>;
    }
    return convert_any<true>;
  });
}

}  // namespace

ScalarLoop cast_loop(DType from, DType to, bool saturate) {
  return {saturate ? saturating_function(from, to) : wrapping_function(from, to), from, to};
}

}  // namespace oarlock::reference
