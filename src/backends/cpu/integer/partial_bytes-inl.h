// Loads and stores of the first lanes of a vector of narrow integers, which touch no other memory.
// Only AVX-512 can mask those. Included once for each target.
#if defined(OARLOCK_INTEGER_PARTIAL_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_INTEGER_PARTIAL_BYTES_INL_H
#undef OARLOCK_INTEGER_PARTIAL_BYTES_INL_H
#else
#define OARLOCK_INTEGER_PARTIAL_BYTES_INL_H
#endif

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

// Copies fewer than kLimit bytes, in pieces of fixed sizes, which is quicker than a call.
template <size_t kLimit>
HWY_INLINE void CopyFew([[maybe_unused]] const void* from, [[maybe_unused]] size_t count,
                        [[maybe_unused]] void* to) {
  if constexpr (constexpr size_t kPiece = kLimit / 2; kPiece > 0) {
    const size_t done = count & kPiece;
    if (done != 0) std::memcpy(to, from, kPiece);
    CopyFew<kPiece>(static_cast<const std::byte*>(from) + done, count,
                    static_cast<std::byte*>(to) + done);
  }
}

// The other lanes are zero.
template <class Tag>
HWY_INLINE hn::Vec<Tag> LoadFirstOf(Tag tag, const hn::TFromD<Tag>* from, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
#else
  hn::TFromD<Tag> lanes[hn::MaxLanes(Tag())] = {};
  if (count == hn::MaxLanes(Tag())) return hn::LoadU(tag, from);
  CopyFew<sizeof(lanes)>(from, count * sizeof(*from), lanes);
  return hn::LoadU(tag, lanes);
#endif
}

template <class Tag>
HWY_INLINE void StoreFirstOf(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(values, hn::FirstN(tag, count), tag, to);
#else
  hn::TFromD<Tag> lanes[hn::MaxLanes(Tag())];
  if (count == hn::MaxLanes(Tag())) return hn::StoreU(values, tag, to);
  hn::StoreU(values, tag, lanes);
  CopyFew<sizeof(lanes)>(lanes, count * sizeof(*to), to);
#endif
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
