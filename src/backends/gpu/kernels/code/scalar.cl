// What printed scalar programs call.
#define LITERAL_f32(digits) digits##f
#define LITERAL_f64(digits) digits
#define TWO_TO_63 9223372036854775808.0f

// Towards zero, within the range of i64. NaN gives 0.
#define TRUNCATE(x) \
  ((x) != (x) ? 0 : (x) >= TWO_TO_63 ? I64_MAX : (x) <= -TWO_TO_63 ? -I64_MAX - 1 : (i64)(x))

// From a remainder with the sign of the dividend, the one with the sign of the divisor.
#define INTEGER_MOD(remainder, divisor) \
  ((remainder) + ((remainder) != 0 && ((remainder) < 0) != ((divisor) < 0) ? (divisor) : 0))
#define FLOAT_MOD(type, remainder, divisor) \
  ((remainder) == 0 ? copysign((type)0, divisor) : INTEGER_MOD(remainder, divisor))

FUNCTION u64 integer_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

// NaN stays.
FUNCTION f32 keep_within(f32 x, f32 limit) { return x > limit ? limit : x < -limit ? -limit : x; }

// Half-precision floats are carried as their bits, so no device needs an extension for them.

// Drops the low `bits` of `code`, rounding to nearest even.
FUNCTION u32 round_off(u32 code, int bits) {
  return (code + (1u << (bits - 1)) - 1 + (code >> bits & 1)) >> bits;
}

FUNCTION f32 from_float16(u16 code) {
  const u32 sign_bit = (u32)(code & 0x8000) << 16;
  const u32 shifted = (u32)(code & 0x7fff) << 13;
  if ((code & 0x7c00) == 0x7c00) return f32_of_bits(sign_bit | 0x7f800000 | shifted);
  if ((code & 0x7c00) != 0) return f32_of_bits(sign_bit | (shifted + (112u << 23)));
  return f32_of_bits(sign_bit | bits_of_f32((f32)(code & 0x3ff) * (1.0f / (1 << 24))));
}

FUNCTION u16 to_float16(f32 x) {
  const u32 magnitude = bits_of_f32(x) & 0x7fffffff;
  u32 code = 0x7e00;
  if (magnitude < 113u << 23) {
    // Floats just above 0.5 are spaced as the subnormals of float16 are, so the addition rounds.
    code = bits_of_f32(f32_of_bits(magnitude) + 0.5f) - bits_of_f32(0.5f);
  } else if (x == x) {
    code = round_off(magnitude - (112u << 23), 13);
    if (code > 0x7c00) code = 0x7c00;
  }
  return (u16)((bits_of_f32(x) >> 16 & 0x8000) | code);
}

FUNCTION f32 from_bfloat16(u16 code) { return f32_of_bits((u32)code << 16); }

FUNCTION u16 to_bfloat16(f32 x) {
  return (u16)(x == x ? round_off(bits_of_f32(x), 16) : (bits_of_f32(x) >> 16 & 0x8000) | 0x7fc0);
}

// These truncate to f32, and set its last bit if that loses anything. Rounding the result to half
// precision is then the same as rounding once.

FUNCTION f32 round_u64_to_odd(u64 x) {
  const int dropped = 40 - leading_zeros(x);
  if (dropped <= 0) return (f32)x;
  const u64 unit = (u64)1 << dropped;
  return (f32)((x & ~(unit - 1)) | ((x & (unit - 1)) != 0 ? unit : 0));
}

FUNCTION f32 round_i64_to_odd(i64 x) {
  return x < 0 ? -round_u64_to_odd(0 - (u64)x) : round_u64_to_odd((u64)x);
}

#ifdef HAS_FLOAT64
FUNCTION f32 round_f64_to_odd(f64 x) {
  const f32 nearest = (f32)x;
  if (nearest == x || x != x) return nearest;
  return f32_of_bits((bits_of_f32(nearest) - (fabs((f64)nearest) > fabs(x) ? 1 : 0)) | 1);
}
#endif
