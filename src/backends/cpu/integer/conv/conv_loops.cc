#include "backends/cpu/integer/conv/conv_loops.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/conv/conv_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/byte_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kPlaneChannels / kLanes;
// Eight sums hide the latency of adding to them.
constexpr int kWindows = HWY_TARGET == HWY_SCALAR ? 1 : kVectors == 1 ? 8 : 4;

template <class Code>
void center_codes(const ChannelRuns runs, const int32_t* zero_points, float* plane) {
  const hn::Rebind<Code, IntTag> bytes;
  Int32s zeros[kVectors];
  OARLOCK_EACH(v, kVectors) zeros[v] = hn::LoadU(kInts, zero_points + v * kLanes);
  Code partial[kPlaneChannels] = {};
  for (int64_t i = 0; i < runs.count; ++i, plane += kPlaneChannels) {
    const auto* from = reinterpret_cast<const Code*>(runs.data + i * runs.stride);
    // A short run may be read on into those after it.
    if (HWY_UNLIKELY(runs.channels < kPlaneChannels) &&
        (runs.count - 1 - i) * runs.stride + runs.channels < kPlaneChannels) {
      std::copy_n(from, runs.channels, partial);
      from = partial;
    }
    OARLOCK_EACH(v, kVectors) {
      const Int32s codes = hn::PromoteTo(kInts, hn::LoadU(bytes, from + v * kLanes));
      StoreFloats(hn::ConvertTo(kFloats, hn::Sub(codes, zeros[v])), plane + v * kLanes);
    }
  }
}

void center(const ChannelRuns& runs, const int32_t* zero_points, float* plane) {
  (runs.is_signed ? center_codes<int8_t> : center_codes<uint8_t>)(runs, zero_points, plane);
}

// Highway's conversion spends three more instructions on values that are out of range.
HWY_INLINE Int32s ToSmallInts(Floats x) {
#if HWY_TARGET == HWY_AVX3
  return Int32s{_mm512_maskz_cvtps_epi32(0xffff, x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Int32s{_mm256_cvtps_epi32(x.raw)};
#else
  return hn::ConvertTo(kInts, x);
#endif
}

void filter(const float* plane, std::span<const int32_t> windows, std::span<const int32_t> taps,
            const float* weights, int32_t* sums) {
  for (size_t first = 0; first < windows.size(); first += kWindows) {
    const float* corners[kWindows];
    Floats totals[kWindows][kVectors];
    OARLOCK_EACH(i, kWindows) {
      corners[i] = plane + windows[first + i];
      OARLOCK_EACH(v, kVectors) totals[i][v] = hn::Zero(kFloats);
    }
    const float* weight = weights;
    for (const int64_t tap : taps) {
      OARLOCK_EACH(v, kVectors) {
        const Floats w = LoadFloats(weight + v * kLanes);
        OARLOCK_EACH(i, kWindows) {
          totals[i][v] = hn::MulAdd(LoadFloats(corners[i] + tap + v * kLanes), w, totals[i][v]);
        }
      }
      weight += kPlaneChannels;
    }
    OARLOCK_EACH(i, kWindows) OARLOCK_EACH(v, kVectors) {
      hn::StoreU(ToSmallInts(totals[i][v]), kInts, sums + (first + i) * kStripColumns + v * kLanes);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
using ByteTag = hn::ScalableTag<uint8_t>;
using Bytes = hn::Vec<ByteTag>;

// From a table of kSize entries. A shuffle picks among 16, and the higher bits choose the shuffle.
template <int kSize>
HWY_INLINE Bytes LookUp(const uint8_t* table, Bytes indices, Bytes low_bits) {
  if constexpr (kSize == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(ByteTag(), table), low_bits);
  } else {
    return hn::IfThenElse(hn::TestBit(indices, hn::Set(ByteTag(), kSize / 2)),
                          LookUp<kSize / 2>(table + kSize / 2, indices, low_bits),
                          LookUp<kSize / 2>(table, indices, low_bits));
  }
}
#endif

void look_up(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y) {
  int64_t at = 0;
#if HWY_TARGET != HWY_SCALAR
  alignas(64) uint8_t aligned[256];
  std::memcpy(aligned, table, sizeof(aligned));
  const ByteTag bytes;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    const Bytes indices = hn::LoadU(bytes, x + at);
    hn::StoreU(LookUp<256>(aligned, indices, hn::And(indices, hn::Set(bytes, 15))), bytes, y + at);
  }
#endif
  for (; at < count; ++at) y[at] = table[x[at]];
}

constexpr ConvLoops kConvLoops{.center = center, .filter = filter, .look_up = look_up};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ConvLoops conv_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kConvLoops); }

}  // namespace oarlock::cpu
#endif
