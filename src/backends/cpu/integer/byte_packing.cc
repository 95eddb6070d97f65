#include "backends/cpu/integer/byte_packing.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/byte_packing.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/partial_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

template <class Element, class Codes>
HWY_INLINE auto Packed(Codes codes, uint8_t flip, uint8_t neutral) {
  const hn::ScalableTag<Element> tag;
  codes = hn::Xor(codes, hn::Set(hn::DFromV<Codes>(), flip));
  if constexpr (sizeof(Element) == 1) {
    return hn::Sub(codes, hn::Set(tag, neutral));
  } else {
    return hn::Sub(hn::PromoteTo(tag, codes), hn::Set(tag, neutral));
  }
}

template <class Element>
void pack(const ByteRuns& given, uint8_t neutral, std::byte* packed, int64_t row_bytes) {
  const ByteRuns runs = given;  // Or each store of bytes could change it.
  const hn::ScalableTag<Element> tag;
  const hn::Rebind<uint8_t, decltype(tag)> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const int64_t last = runs.length - lanes;
  const auto zeros = hn::Set(tag, static_cast<Element>(runs.zero_point - neutral));
  for (int64_t row = 0; row < runs.rows; ++row, packed += row_bytes) {
    const uint8_t* from = runs.run(row);
    auto* to = reinterpret_cast<Element*>(packed);
    if (last < 0) {
      StoreFirstOf(
          from ? Packed<Element>(LoadFirstOf(bytes, from, runs.length), runs.flip, neutral) : zeros,
          tag, to, runs.length);
      continue;
    }
    // The last vector overlaps the one before it.
    for (int64_t next = 0; next < runs.length; next += lanes) {
      const int64_t at = HWY_MIN(next, last);
      hn::StoreU(from ? Packed<Element>(hn::LoadU(bytes, from + at), runs.flip, neutral) : zeros,
                 tag, to + at);
    }
  }
}

void add_up(const ByteRuns& runs, int32_t* sums) {
  const hn::ScalableTag<uint8_t> bytes;
  const hn::ScalableTag<uint64_t> wide;
  const auto lanes = static_cast<int64_t>(hn::Lanes(bytes));
  const auto flip = hn::Set(bytes, runs.flip);
  for (int64_t row = 0; row < runs.rows; ++row) {
    const uint8_t* from = runs.run(row);
    if (!from) continue;
    auto parts = hn::Zero(wide);
    int64_t at = 0;
    for (; at + lanes <= runs.length; at += lanes)
      parts = hn::Add(parts, hn::SumsOf8(hn::Xor(hn::LoadU(bytes, from + at), flip)));
    if (const int64_t rest = runs.length - at; rest > 0) {
      const auto codes = hn::Xor(LoadFirstOf(bytes, from + at, rest), flip);
      parts = hn::Add(parts, hn::SumsOf8(hn::IfThenElseZero(hn::FirstN(bytes, rest), codes)));
    }
    const auto sum = static_cast<int64_t>(hn::GetLane(hn::SumOfLanes(wide, parts)));
    sums[row] = static_cast<int32_t>(sums[row] + sum - runs.length * runs.zero_point);
  }
}

constexpr BytePacking kBytePacking{
    .to_bytes = pack<uint8_t>, .to_words = pack<int16_t>, .add_up = add_up};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

BytePacking byte_packing(Isa isa) { return OARLOCK_FOR_ISA(isa, kBytePacking); }

}  // namespace oarlock::cpu
#endif
