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

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
