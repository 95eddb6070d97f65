// A depthwise convolution has no depth for a dot product to run along, so it is given one: the taps
// that lie above each other are stacked in a lane, as four bytes or two words. Neighbouring windows
// share the stacks.
#include "backends/cpu/integer/conv/conv_loops.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/conv/conv_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/partial_bytes-inl.h"
#include "backends/cpu/integer/word_pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// Each sums the products of stacks. The image's hold its uint8 codes, less kNeutralCode.
class ByteStacks {
 public:
  static constexpr int kBits = 8;
  static constexpr int32_t kOnes = 0x01010101;
  static constexpr uint8_t kNeutralCode = kByteDotIsSigned ? 0x80 : 0;

  // An implicit constructor would not be compiled for the target.
  HWY_INLINE ByteStacks() : sums_(hn::Zero(kInts)) {}

  HWY_INLINE void Add(Int32s codes, Int32s weights) { AddByteDot(sums_, codes, weights); }
  HWY_INLINE Int32s Total() const { return sums_; }

 private:
  Int32s sums_;
};

class WordStacks {
 public:
  static constexpr int kBits = 16;
  static constexpr int32_t kOnes = 0x00010001;
  static constexpr uint8_t kNeutralCode = 0;

#if HWY_TARGET == HWY_SCALAR
  HWY_INLINE void Add(Int32s codes, Int32s weights) {
    sums_ += (codes.raw & 0xff) * static_cast<int16_t>(weights.raw) +
             (codes.raw >> kBits & 0xff) * (weights.raw >> kBits);
  }
  HWY_INLINE Int32s Total() const { return hn::Set(kInts, static_cast<int32_t>(sums_)); }

 private:
  uint32_t sums_ = 0;
#else
  HWY_INLINE WordStacks() { sums_.Clear(); }

  HWY_INLINE void Add(Int32s codes, Int32s weights) {
    sums_.Add(hn::BitCast(kWords, weights), hn::BitCast(kWords, codes));
  }
  HWY_INLINE Int32s Total() const { return sums_.Total(); }

 private:
  PairSums sums_;
#endif
};

template <class Stacks>
constexpr int kStackHeight = 32 / Stacks::kBits;

// The byte in every place of a stack.
template <class Stacks>
HWY_INLINE Int32s StackOf(uint8_t byte) {
  return hn::Set(kInts, static_cast<int32_t>(uint32_t{byte} * Stacks::kOnes));
}

template <class Stacks>
void stack_weights(const DepthwiseFilter& filter, const int8_t* weights,
                   const int32_t* zero_points) {
  const hn::Rebind<int8_t, IntTag> bytes;
  const int32_t padding =
      (filter.zero_point ^ (filter.is_signed ? 0x80 : 0)) - Stacks::kNeutralCode;
  const int64_t width = filter.across.taps;
  int32_t* to = filter.stacks;
  for (int64_t channel = 0; channel < filter.channels; channel += kLanes) {
    const int64_t count = std::min(kLanes, filter.channels - channel);
    Int32s total = hn::Zero(kInts);
    for (int64_t top = 0; top < filter.height; top += kStackHeight<Stacks>) {
      for (int64_t x = 0; x < width; ++x, to += kLanes) {
        Int32s stack = hn::Zero(kInts);
        for (int64_t y = std::min(top + kStackHeight<Stacks>, filter.height); y-- > top;) {
          const int8_t* codes = weights + (y * width + x) * filter.pixel_stride + channel;
          const Int32s weight = hn::Sub(hn::PromoteTo(kInts, LoadFirstOf(bytes, codes, count)),
                                        hn::LoadU(kInts, zero_points + channel));
          total = hn::Add(total, weight);
          stack = hn::Or(hn::ShiftLeft<Stacks::kBits>(stack),
                         hn::And(weight, hn::Set(kInts, (1 << Stacks::kBits) - 1)));
        }
        hn::StoreU(stack, kInts, to);
      }
    }
    hn::StoreU(hn::Mul(total, hn::Set(kInts, padding)), kInts, filter.excess + channel);
  }
}

template <class Stacks, bool kPartial, int kHeight>
HWY_INLINE Int32s LoadStacks(const uint8_t* const (&pixels)[kHeight], int64_t channel,
                             int64_t count) {
  const hn::Rebind<uint8_t, IntTag> bytes;
  Int32s stacks = hn::Zero(kInts);
  OARLOCK_EACH(y, kHeight) {
    const uint8_t* from = pixels[kHeight - 1 - y] + channel;
    const auto codes = kPartial ? LoadFirstOf(bytes, from, count) : hn::LoadU(bytes, from);
    stacks = hn::Xor(hn::ShiftLeft<Stacks::kBits>(stacks), hn::PromoteTo(kInts, codes));
  }
  return stacks;
}

// The lines from `top` on make one layer of stacks.
template <class Stacks, int kHeight = kStackHeight<Stacks>>
void stack_lines(const DepthwiseFilter& filter, const DepthwiseLine& line, int64_t top) {
  if constexpr (kHeight > 1) {
    if (filter.height - top < kHeight) return stack_lines<Stacks, kHeight - 1>(filter, line, top);
  }
  const uint8_t flip = (filter.is_signed ? 0x80 : 0) ^ Stacks::kNeutralCode;
  const Int32s flips = StackOf<Stacks>(flip);
  const Int32s outside = StackOf<Stacks>(filter.zero_point ^ flip);
  uint8_t padding[kStripColumns];
  std::memset(padding, filter.zero_point, sizeof(padding));
  const uint8_t* from[kHeight];
  int64_t steps[kHeight];
  OARLOCK_EACH(y, kHeight) {
    from[y] = line.lines[top + y] ? line.lines[top + y] : padding;
    steps[y] = line.lines[top + y] ? filter.pixel_stride : 0;
  }
  const int64_t channels = filter.channels;
  const int64_t whole = channels / kLanes * kLanes;
  const auto [begin, end] = line.inside;
  const int64_t columns = line.columns;
  int32_t* to = line.stacks + top / kStackHeight<Stacks> * line.width * kStripColumns;
  for (int64_t x = 0; x < columns; ++x, to += kStripColumns) {
    if (x < begin || x >= end) {
      for (int64_t at = 0; at < channels; at += kLanes) hn::StoreU(outside, kInts, to + at);
      continue;
    }
    for (int64_t at = 0; at < whole; at += kLanes)
      hn::StoreU(hn::Xor(LoadStacks<Stacks, false>(from, at, kLanes), flips), kInts, to + at);
    if (whole < channels) {
      hn::StoreU(hn::Xor(LoadStacks<Stacks, true>(from, whole, channels - whole), flips), kInts,
                 to + whole);
    }
    // Not past the last column, after which the image may end.
    if (x + 1 < end) OARLOCK_EACH(y, kHeight) from[y] += steps[y];
  }
}

// With a fixed stride, the windows' addresses need no registers. 0 stands for any other.
template <class Stacks, int kStride>
void filter_stacks(const DepthwiseFilter& filter, const DepthwiseLine& line, int32_t* sums) {
  const int64_t step = (kStride > 0 ? kStride : filter.across.stride) * kStripColumns;
  const int64_t tap_step = filter.across.dilation * kStripColumns;
  const int64_t taps = filter.across.taps;
  const int64_t layers = ceil_div(filter.height, kStackHeight<Stacks>);
  for (int64_t channel = 0; channel < filter.channels; channel += kLanes) {
    for (int64_t window = 0; window < line.windows; window += kWindowUnit) {
      const int32_t* weights = filter.stacks + channel * layers * taps;
      // Each by itself, or GCC clears them with a loop and keeps them in memory.
      Stacks totals[] = {Stacks(), Stacks(), Stacks(), Stacks(),
                         Stacks(), Stacks(), Stacks(), Stacks()};
      static_assert(std::extent_v<decltype(totals)> == kWindowUnit);
      for (int64_t layer = 0; layer < layers; ++layer) {
        const int32_t* from =
            line.stacks + layer * line.width * kStripColumns + window * step + channel;
        for (int64_t tap = 0; tap < taps; ++tap, weights += kLanes) {
          const Int32s weight = hn::LoadU(kInts, weights);
          const int32_t* first = from + tap * tap_step;
          OARLOCK_EACH(i, kWindowUnit) totals[i].Add(hn::LoadU(kInts, first + i * step), weight);
        }
      }
      OARLOCK_EACH(i, kWindowUnit) {
        hn::StoreU(totals[i].Total(), kInts, sums + (window + i) * kStripColumns + channel);
      }
    }
  }
}

template <class Stacks>
void convolve(const DepthwiseFilter& filter, const DepthwiseLine& line, int32_t* sums) {
  for (int64_t top = 0; top < filter.height; top += kStackHeight<Stacks>)
    stack_lines<Stacks>(filter, line, top);
  if (filter.across.stride == 1) return filter_stacks<Stacks, 1>(filter, line, sums);
  if (filter.across.stride == 2) return filter_stacks<Stacks, 2>(filter, line, sums);
  filter_stacks<Stacks, 0>(filter, line, sums);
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

constexpr ConvLoops kConvLoops{.on_words = {stack_weights<WordStacks>, convolve<WordStacks>},
                               .on_bytes = {stack_weights<ByteStacks>, convolve<ByteStacks>},
                               .look_up = look_up};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ConvLoops conv_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kConvLoops); }

}  // namespace oarlock::cpu
#endif
