// Reads the records of packed weights, and arranges the left side to meet their codes. Compiled
// once for each Highway target.
#if defined(OARLOCK_NARROW_RECORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_NARROW_RECORDS_INL_H
#undef OARLOCK_NARROW_RECORDS_INL_H
#else
#define OARLOCK_NARROW_RECORDS_INL_H
#endif

#include <algorithm>

#include "backends/cpu/gemm/multiply-inl.h"
#include "backends/cpu/integer/byte_dot-inl.h"
#include "backends/cpu/narrow/narrow_loops.h"
#include "backends/cpu/simd/elements-inl.h"
#include "base/element.h"
#include "base/math.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

// A word of each column of a panel.
constexpr int64_t kLineBytes = kPanel * prim::NarrowFormat::kWordBytes;
constexpr int64_t kVectorBytes = kLanes * prim::NarrowFormat::kWordBytes;

// Measured: a longer reach gets in the way of the processor's own fetching.
HWY_INLINE void fetch_ahead(const std::byte* line) {
  constexpr uintptr_t kAheadBytes = 512;
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(line) + kAheadBytes));
}

// Vector `v` of a panel's 16 elements, at any alignment.
template <DType kType>
HWY_INLINE Floats load_panel_row(const std::byte* row, int v) {
  using T = Stored<kType>;
  hn::Vec<LaneTag<T>> stored;
  std::memcpy(&stored.raw, row + v * kLanes * sizeof(T), kLanes * sizeof(T));
  if constexpr (kType == DType::kFloat16 && kLanes == 1) {
    return Splat(static_cast<float>(load_as_double(kType, &stored.raw)));
  } else {
    return Convert<Floats>(Widen<kType>(stored));
  }
}

HWY_INLINE Floats scales_of(const NarrowPanels& b, const std::byte* record, int v) {
  if (HWY_LIKELY(b.scale == DType::kFloat32)) return load_panel_row<DType::kFloat32>(record, v);
  return load_panel_row<DType::kFloat16>(record, v);
}

template <int kBits>
HWY_INLINE Floats zero_points_of(const NarrowPanels& b, const std::byte* record, int v) {
  if (HWY_LIKELY(b.zero_point == DType::kUnknown)) return Splat(1 << (kBits - 1));
  record += b.zero_points_offset;
  return b.zero_point == DType::kUInt8 ? load_panel_row<DType::kUInt8>(record, v)
                                       : load_panel_row<DType::kFloat32>(record, v);
}

HWY_INLINE Int32s masked(Int32s words, int32_t mask) {
  return hn::And(words, hn::Set(kInts, mask));
}

// Sums of dot products of bytes in [0, 15] with signed bytes. Without the native instruction they
// are kept in 16 bits, which so few terms cannot overflow.
constexpr int kMostNibbleDots = 8;

// The first term replaces what was there.
template <bool kNative>
HWY_INLINE void add_nibble_dot(Int32s& sums, Int32s nibbles, Int32s bytes, bool is_first) {
  if constexpr (kNative || !kMayHaveByteDot) {
    if (is_first) sums = hn::Zero(kInts);
    AddByteDot(sums, nibbles, bytes);
  } else {
#if HWY_TARGET == HWY_NEON
    const int8x16_t a = vreinterpretq_s8_s32(nibbles.raw);
    const int8x16_t b = vreinterpretq_s8_s32(bytes.raw);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    sums.raw =
        vreinterpretq_s32_s16(is_first ? pairs : vaddq_s16(vreinterpretq_s16_s32(sums.raw), pairs));
#elif HWY_TARGET != HWY_SCALAR
#if HWY_TARGET == HWY_AVX3
    const Int32s pairs{_mm512_maddubs_epi16(nibbles.raw, bytes.raw)};
#else
    const Int32s pairs{_mm256_maddubs_epi16(nibbles.raw, bytes.raw)};
#endif
    // In assembly, or GCC computes all the products first and spills them.
    if (is_first) {
      sums = pairs;
    } else {
      asm volatile("vpaddw %1, %0, %0" : "+v"(sums.raw) : "v"(pairs.raw));
    }
#endif
  }
}

template <bool kNative>
HWY_INLINE Int32s total_of_nibble_dots(Int32s sums) {
  if constexpr (kNative) return sums;
#if HWY_TARGET == HWY_AVX3
  return Int32s{_mm512_madd_epi16(sums.raw, _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
  return Int32s{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(1))};
#elif HWY_TARGET == HWY_NEON
  return Int32s(vpaddlq_s16(vreinterpretq_s16_s32(sums.raw)));
#else
  return sums;
#endif
}

// Code `index` of each word.
template <int kBits>
HWY_INLINE Floats codes_in(Int32s words, int index) {
  const Int32s shifted = index == 0 ? words : hn::ShiftRightSame(words, index * kBits);
  return hn::ConvertTo(kFloats, masked(shifted, (1 << kBits) - 1));
}

template <DType kType>
void widen_halves(const NarrowPanels& b, int64_t start, int64_t count, float* panel) {
  constexpr int64_t kRowBytes = kPanel * sizeof(uint16_t);
  const std::byte* row = b.data + start * kRowBytes;
  for (; count > 0; --count, row += kRowBytes, panel += kPanel) {
    fetch_ahead(row);
    OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      StoreFloats(load_panel_row<kType>(row, v), panel + v * kLanes);
    }
  }
}

template <int kBits>
void widen_codes(const NarrowPanels& b, int64_t start, int64_t count, float* panel) {
  constexpr int kWordCodes = 32 / kBits;
  const std::byte* record = b.data + start / b.block * b.record_bytes;
  for (int64_t first = start % b.block; count > 0; first = 0, record += b.record_bytes) {
    const int64_t rows = std::min(b.block - first, count);
    for (int v = 0; v < kPanelVectors; ++v) {
      const Floats scales = scales_of(b, record, v);
      const Floats zeros = zero_points_of<kBits>(b, record, v);
      const std::byte* line = record + b.codes_offset + first / kWordCodes * kLineBytes;
      for (int64_t row = 0; row < rows; row += kWordCodes, line += kLineBytes) {
        fetch_ahead(line);
        const Int32s words = LoadWords(line + v * kVectorBytes);
        OARLOCK_UNROLLED for (int i = 0; i < kWordCodes; ++i) {
          StoreFloats(hn::Mul(hn::Sub(codes_in<kBits>(words, i), zeros), scales),
                      panel + (row + i) * kPanel + v * kLanes);
        }
      }
    }
    panel += rows * kPanel;
    count -= rows;
  }
}

// Zeros beyond the depth.
HWY_INLINE Floats load_filled(const float* row, int64_t k, int64_t depth) {
  if (HWY_LIKELY(k + kLanes <= depth)) return LoadFloats(row + k);
  return k < depth ? LoadFirst(row + k, depth - k) : hn::Zero(kFloats);
}

// Four nibbles are masked out of half a word without shifting them down. The elements that they
// meet are that much smaller instead, which is exact.
template <int kBits>
void arrange_floats(const float* row, int64_t depth, int64_t block, std::byte* elements,
                    SpanSummary* spans) {
  constexpr float a = 0x1p-4F, b = 0x1p-8F, c = 0x1p-12F;
  static constexpr float kFactors[kPanel] = {1, a, b, c, 1, a, b, c, 1, a, b, c, 1, a, b, c};
  const int64_t span = span_for(block);
  const int64_t filled = round_up(depth, block);
  for (int64_t start = 0; start < filled; start += span) {
    Floats sum = hn::Zero(kFloats);
    for (int64_t k = start; k < start + span; k += kLanes) {
      const Floats x = load_filled(row, k, depth);
      sum = hn::Add(sum, x);
      StoreFloats(kBits == 4 ? hn::Mul(x, LoadFloats(kFactors + (k & (kPanel - 1)))) : x,
                  reinterpret_cast<float*>(elements) + k);
    }
    *spans++ = {HorizontalSum(sum), 1};
  }
}

// The low nibbles of a word are its even rows, and the high ones its odd rows.
HWY_INLINE void separate_even_from_odd(int8_t* bytes, int64_t count) {
  static constexpr int8_t kOrder[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  for (int8_t* end = bytes + count; bytes < end; bytes += sizeof(kOrder)) {
#if HWY_TARGET == HWY_SCALAR
    int8_t before[sizeof(kOrder)];
    std::memcpy(before, bytes, sizeof(kOrder));
    for (size_t i = 0; i < sizeof(kOrder); ++i) bytes[i] = before[kOrder[i]];
#else
    const hn::Full128<int8_t> tag;
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, bytes), hn::LoadU(tag, kOrder)), tag, bytes);
#endif
  }
}

template <int kBits>
void arrange_rounded(const float* row, int64_t depth, int64_t block, std::byte* elements,
                     SpanSummary* spans) {
  auto* bytes = reinterpret_cast<int8_t*>(elements);
  const int64_t span = span_for(block);
  const int64_t filled = round_up(depth, block);
  // The magnitudes first, so that no block waits for its own. Their bits order NaN too.
  SpanSummary* summary = spans;
  const int64_t block_spans = block / span;
  for (int64_t start = 0; start < filled; start += block) {
    Int32s bits = hn::Zero(kInts);
    for (int64_t k = start; k < start + block; k += kLanes) {
      bits = hn::Max(bits, BitsOf(hn::Abs(load_filled(row, k, depth))));
    }
    const float largest = hn::GetLane(FromBits(hn::MaxOfLanes(kInts, bits)));
    const float inverse = largest >= prim::kLeastRoundedMagnitude ? 127 / largest : 0;
    summary = std::fill_n(summary, block_spans, SpanSummary{inverse, largest / 127});
  }
  for (int64_t start = 0; start < filled; start += span, ++spans) {
    const Floats inverse = Splat(spans->sum);
    Floats sum = hn::Zero(kFloats);
    for (int64_t k = start; k < start + span; k += kLanes) {
      const Floats rounded = hn::Round(hn::Mul(load_filled(row, k, depth), inverse));
      sum = hn::Add(sum, rounded);
      const LaneTag<int8_t> tag;
      const Int32s codes = hn::ConvertTo(kInts, hn::IfThenZeroElse(hn::IsNaN(rounded), rounded));
      hn::StoreU(hn::DemoteTo(tag, codes), tag, bytes + k);
    }
    spans->sum = HorizontalSum(sum);
  }
  if constexpr (kBits == 4) separate_even_from_odd(bytes, filled);
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
