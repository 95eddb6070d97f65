// Exact dot products of bytes, which Highway 1.0 lacks. Included once for each target.
//
// Each 32-bit lane holds four bytes, and a lane's sum gains their four products. The native
// instructions are written in assembly, so they need no target of their own: code that uses them is
// a template on `kNative`, chosen by has_byte_dot().
#if defined(OARLOCK_INTEGER_BYTE_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_INTEGER_BYTE_DOT_INL_H
#undef OARLOCK_INTEGER_BYTE_DOT_INL_H
#else
#define OARLOCK_INTEGER_BYTE_DOT_INL_H
#endif

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

// Whether the target may have AddByteDot() as one instruction.
constexpr bool kMayHaveByteDot = HWY_TARGET != HWY_SCALAR;
// Whether that takes the bytes of its first factor as signed. Those of the second always are.
constexpr bool kByteDotIsSigned = HWY_TARGET == HWY_NEON;

HWY_INLINE Int32s LoadWords(const void* from) {
#if HWY_TARGET == HWY_SCALAR
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kInts, word);
#else
  const hn::Repartition<uint8_t, IntTag> bytes;
  return hn::BitCast(kInts, hn::LoadU(bytes, static_cast<const uint8_t*>(from)));
#endif
}

HWY_INLINE Int32s SplatWord(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kInts, word);
}

// Only where has_byte_dot(), or on the one-lane target. Sums wrap.
HWY_INLINE void AddByteDot(Int32s& sums, Int32s a, Int32s b) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
#elif HWY_TARGET == HWY_NEON && defined(__ARM_FEATURE_DOTPROD)
  sums.raw = vdotq_s32(sums.raw, vreinterpretq_s8_s32(a.raw), vreinterpretq_s8_s32(b.raw));
#elif HWY_TARGET == HWY_NEON
  // The assembler takes the extension only together with this version of the architecture.
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(a.raw), "w"(b.raw));
#else
  auto sum = static_cast<uint32_t>(sums.raw);
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<uint8_t>(a.raw >> shift) * static_cast<int8_t>(b.raw >> shift);
  }
  sums.raw = static_cast<int32_t>(sum);
#endif
}

// The sums of at most kMostTerms dot products of bytes in [0, 15] with signed bytes. Without the
// native instruction they are kept in 16 bits, which so few cannot overflow.
template <bool kNative>
class NibbleSums {
 public:
  static constexpr int kMostTerms = 8;

  // An implicit constructor would not be compiled for the target.
  HWY_INLINE NibbleSums() : sums_(hn::Zero(kInts)) {}

  // The first term replaces what was there.
  HWY_INLINE void Add(Int32s nibbles, Int32s bytes, bool is_first) {
    if constexpr (kNative || !kMayHaveByteDot) {
      if (is_first) sums_ = hn::Zero(kInts);
      AddByteDot(sums_, nibbles, bytes);
    } else {
#if HWY_TARGET == HWY_NEON
      const int8x16_t a = vreinterpretq_s8_s32(nibbles.raw);
      const int8x16_t b = vreinterpretq_s8_s32(bytes.raw);
      const int16x8_t pairs =
          vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
      sums_.raw = vreinterpretq_s32_s16(
          is_first ? pairs : vaddq_s16(vreinterpretq_s16_s32(sums_.raw), pairs));
#elif HWY_TARGET != HWY_SCALAR
#if HWY_TARGET == HWY_AVX3
      const Int32s pairs{_mm512_maddubs_epi16(nibbles.raw, bytes.raw)};
#else
      const Int32s pairs{_mm256_maddubs_epi16(nibbles.raw, bytes.raw)};
#endif
      // In assembly, or GCC computes all the products first and spills them.
      if (is_first) {
        sums_ = pairs;
      } else {
        asm volatile("vpaddw %1, %0, %0" : "+v"(sums_.raw) : "v"(pairs.raw));
      }
#endif
    }
  }

  HWY_INLINE Int32s Total() const {
    if constexpr (kNative) return sums_;
#if HWY_TARGET == HWY_AVX3
    return Int32s{_mm512_madd_epi16(sums_.raw, _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
    return Int32s{_mm256_madd_epi16(sums_.raw, _mm256_set1_epi16(1))};
#elif HWY_TARGET == HWY_NEON
    return Int32s(vpaddlq_s16(vreinterpretq_s16_s32(sums_.raw)));
#else
    return sums_;
#endif
  }

 private:
  Int32s sums_;
};

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
