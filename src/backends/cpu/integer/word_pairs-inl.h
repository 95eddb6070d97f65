// Products of 8-bit operands as pairs of 16-bit words. Included once for each target, and empty for
// the one-lane target.
#if defined(OARLOCK_INTEGER_WORD_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_INTEGER_WORD_PAIRS_INL_H
#undef OARLOCK_INTEGER_WORD_PAIRS_INL_H
#else
#define OARLOCK_INTEGER_WORD_PAIRS_INL_H
#endif

#include "backends/cpu/integer/byte_tiles-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

using WordTag = hn::Repartition<int16_t, IntTag>;
using Words = hn::Vec<WordTag>;

constexpr WordTag kWords;
constexpr int64_t kWordLanes = 2 * kLanes;
constexpr int64_t kPairWords = 2 * kBytePanel;

// Each lane gains the products of a pair of words with a pair of words.
class PairSums {
 public:
  // Not a constructor, because GCC keeps an array in memory if a loop constructs it.
#if HWY_TARGET == HWY_NEON
  HWY_INLINE void Clear() { low_ = high_ = vdupq_n_s32(0); }

  HWY_INLINE void Add(Words a, Words b) {
    low_ = vmlal_s16(low_, vget_low_s16(a.raw), vget_low_s16(b.raw));
    high_ = vmlal_high_s16(high_, a.raw, b.raw);
  }
  HWY_INLINE Int32s Total() const { return Int32s(vpaddq_s32(low_, high_)); }

 private:
  int32x4_t low_;
  int32x4_t high_;
#else
  HWY_INLINE void Clear() { sums_ = hn::Zero(kInts); }

  // In assembly, or GCC computes all the products first and spills them.
  HWY_INLINE void Add(Words a, Words b) {
    decltype(a.raw) products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sums_.raw), "=&v"(products)
                 : "v"(a.raw), "v"(b.raw));
  }
  HWY_INLINE Int32s Total() const { return sums_; }

 private:
  Int32s sums_;
#endif
};

// A vector of the first or the second pair of a group, which is widened if it is of bytes.
HWY_INLINE Words LoadPair(const int8_t* group, int pair, int vector) {
  alignas(16) static constexpr int8_t kPicks[2][16] = {
      {0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13},
      {2, 2, 3, 3, 6, 6, 7, 7, 10, 10, 11, 11, 14, 14, 15, 15}};
  const hn::Repartition<int8_t, IntTag> bytes;
  const auto doubled = hn::TableLookupBytes(hn::LoadU(bytes, group + vector * kLanes * 4),
                                            hn::LoadDup128(bytes, kPicks[pair]));
  return hn::ShiftRight<8>(hn::BitCast(kWords, doubled));
}

HWY_INLINE Words LoadPair(const int16_t* group, int pair, int vector) {
  return hn::LoadU(kWords, group + pair * kPairWords + vector * kWordLanes);
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
