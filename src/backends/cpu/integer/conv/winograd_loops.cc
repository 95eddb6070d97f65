// The transforms have no fractions: each result comes out as a multiple of itself, modulo 2^32. The
// odd part of that factor has an inverse, and the even part costs as many of the upper bits.
#include "backends/cpu/integer/conv/winograd_loops.h"

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/conv/winograd_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/word_pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

constexpr WinogradLoops kWinogradLoops[2] = {};

#else

using hn::Add;
using hn::Sub;

template <class V>
HWY_INLINE V Twice(V v) {
  return Add(v, v);
}
template <class V>
HWY_INLINE V Times4(V v) {
  return hn::ShiftLeft<2>(v);
}

// Each has the three transforms along one axis. An output is kOddFactor << kShifts[i] times too
// large. Only element 1 of the input's transform changes if all its pixels do: by kInputGain.
struct TileOf2 {
  static constexpr int kTile = 2;
  static constexpr int kInputGain = 2;
  static constexpr uint32_t kOddFactor = 1;
  static constexpr int kShifts[] = {1, 1};

  template <class V>
  static HWY_INLINE void Input(const V (&d)[4], V (&out)[4]) {
    out[0] = Sub(d[0], d[2]);
    out[1] = Add(d[1], d[2]);
    out[2] = Sub(d[2], d[1]);
    out[3] = Sub(d[1], d[3]);
  }
  static HWY_INLINE void Weights(const Words (&g)[3], Words (&out)[4]) {
    const Words outer = Add(g[0], g[2]);
    out[0] = Twice(g[0]);
    out[1] = Add(outer, g[1]);
    out[2] = Sub(outer, g[1]);
    out[3] = Twice(g[2]);
  }
  static HWY_INLINE void Output(const Int32s (&m)[4], Int32s (&out)[2]) {
    out[0] = Add(Add(m[1], m[2]), m[0]);
    out[1] = Sub(Sub(m[1], m[2]), m[3]);
  }
};

// Along both axes, inputs grow by at most 100 and weights by 49, so both fit 16 bits.
struct TileOf4 {
  static constexpr int kTile = 4;
  static constexpr int kInputGain = -6;
  static constexpr uint32_t kOddFactor = 3;
  static constexpr int kShifts[] = {3, 2, 1, 1};

  template <class V>
  static HWY_INLINE void Input(const V (&d)[6], V (&out)[6]) {
    const V even = Sub(d[4], d[2]);
    const V odd = Sub(d[3], d[1]);
    const V far_even = Sub(d[4], Times4(d[2]));
    const V far_odd = Sub(d[3], Times4(d[1]));
    out[0] = Add(Times4(Sub(d[0], d[2])), even);
    out[1] = Add(far_even, far_odd);
    out[2] = Sub(far_even, far_odd);
    out[3] = Add(even, Twice(odd));
    out[4] = Sub(even, Twice(odd));
    out[5] = Sub(Sub(d[5], d[3]), Times4(odd));
  }
  static HWY_INLINE void Weights(const Words (&g)[3], Words (&out)[6]) {
    const Words outer = Add(g[0], g[2]);
    out[0] = Add(Twice(g[0]), g[0]);
    out[5] = Add(Twice(g[2]), g[2]);
    out[1] = Add(outer, g[1]);
    out[2] = Sub(outer, g[1]);
    out[3] = Add(Add(outer, out[5]), Twice(g[1]));
    out[4] = Sub(Add(outer, out[5]), Twice(g[1]));
  }
  static HWY_INLINE void Output(const Int32s (&m)[6], Int32s (&out)[4]) {
    const Int32s near_sum = Add(m[1], m[2]);
    const Int32s near_gap = Sub(m[1], m[2]);
    const Int32s far_sum = Add(m[3], m[4]);
    const Int32s far_gap = Sub(m[3], m[4]);
    out[0] = Sub(Add(Twice(m[0]), far_sum), Times4(near_sum));
    out[1] = Sub(far_gap, Twice(near_gap));
    out[2] = Sub(far_sum, near_sum);
    out[3] = Sub(Twice(Add(far_gap, m[5])), near_gap);
  }
};

template <class F>
void transform_input(const uint8_t* const* pixels, int64_t channels, uint8_t flip,
                     uint8_t zero_point, Matrices<int16_t> rows) {
  constexpr int kSide = F::kTile + 2;
  const hn::CappedTag<int16_t, 16> tag;
  const hn::Rebind<uint8_t, decltype(tag)> bytes;
  using V = hn::Vec<decltype(tag)>;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const V excess = hn::Set(tag, static_cast<int16_t>(F::kInputGain * F::kInputGain * zero_point));
  for (int64_t done = 0; done < channels; done += lanes) {
    const int64_t at = HWY_MIN(done, channels - lanes);
    V half[kSide][kSide];
    V line[kSide];
    V out[kSide];
    OARLOCK_EACH(y, kSide) {
      OARLOCK_EACH(x, kSide) {
        const auto codes = hn::LoadU(bytes, pixels[y * kSide + x] + at);
        line[x] = hn::PromoteTo(tag, hn::Xor(codes, hn::Set(bytes, flip)));
      }
      F::Input(line, half[y]);
    }
    OARLOCK_EACH(x, kSide) {
      OARLOCK_EACH(y, kSide) line[y] = half[y][x];
      F::Input(line, out);
      if (x == 1) out[1] = Sub(out[1], excess);
      OARLOCK_EACH(y, kSide)
      hn::StoreU(out[y], tag, rows.data + (y * kSide + x) * rows.stride + at);
    }
  }
}

template <class F>
void transform_weights(const PanelSlice& slice, Matrices<int16_t> panels) {
  constexpr int kSide = F::kTile + 2;
  const int64_t tap_stride = slice.tap_stride;
  const int16_t* zero_points = slice.zero_points;
  const int8_t* group = slice.data;
  for (int64_t pair = 0, pairs = slice.depth / 2; pair < pairs; ++pair) {
    for (int v = 0; v < kPanelVectors; ++v) {
      const Words zeros = hn::LoadU(kWords, zero_points + v * kWordLanes);
      Words half[3][kSide];
      Words line[3];
      Words out[kSide];
      OARLOCK_EACH(x, 3) {
        OARLOCK_EACH(y, 3) {
          line[y] = Sub(LoadPair(group + (y * 3 + x) * tap_stride, pair % 2, v), zeros);
        }
        F::Weights(line, half[x]);
      }
      int16_t* to = panels.data + pair * kPairWords + v * kWordLanes;
      OARLOCK_EACH(y, kSide) {
        OARLOCK_EACH(x, 3) line[x] = half[x][y];
        F::Weights(line, out);
        OARLOCK_EACH(x, kSide) {
          hn::StoreU(out[x], kWords, to);
          to += panels.stride;
        }
      }
    }
    if (pair % 2 == 1) group += kGroupBytes;
  }
}

// Modulo 2^32, by Newton's method.
constexpr uint32_t inverse_of(uint32_t odd) {
  uint32_t inverse = odd;
  while (inverse * odd != 1) inverse *= 2 - inverse * odd;
  return inverse;
}

template <class F>
void transform_output(Matrices<const int32_t> products, int64_t tiles, int32_t* sums,
                      bool accumulate) {
  constexpr int kTile = F::kTile;
  constexpr int kSide = kTile + 2;
  constexpr auto kInverse = static_cast<int32_t>(inverse_of(F::kOddFactor * F::kOddFactor));
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int v = 0; v < kPanelVectors; ++v) {
      const int32_t* from = products.data + tile * kBytePanel + v * kLanes;
      Int32s half[kSide][kTile];
      Int32s line[kSide];
      Int32s out[kTile];
      OARLOCK_EACH(y, kSide) {
        OARLOCK_EACH(x, kSide) {
          line[x] = hn::LoadU(kInts, from);
          from += products.stride;
        }
        F::Output(line, half[y]);
      }
      OARLOCK_EACH(x, kTile) {
        OARLOCK_EACH(y, kSide) line[y] = half[y][x];
        F::Output(line, out);
        OARLOCK_EACH(y, kTile) {
          const Int32s even = kInverse == 1 ? out[y] : hn::Mul(out[y], hn::Set(kInts, kInverse));
          StoreSums(hn::ShiftRightSame(even, F::kShifts[y] + F::kShifts[x]),
                    sums + ((y * tiles + tile) * kTile + x) * kStripColumns + v * kLanes,
                    accumulate);
        }
      }
    }
  }
}

template <class F>
constexpr WinogradLoops kLoopsOf{.tile = F::kTile,
                                 .result_bits = 31 - 2 * F::kShifts[0],
                                 .input = transform_input<F>,
                                 .weights = transform_weights<F>,
                                 .output = transform_output<F>};

constexpr WinogradLoops kWinogradLoops[] = {kLoopsOf<TileOf2>, kLoopsOf<TileOf4>};

#endif

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

WinogradLoops winograd_loops(Isa isa, int64_t tile) {
  return OARLOCK_FOR_ISA(isa, kWinogradLoops)[tile == 4];
}

}  // namespace oarlock::cpu
#endif
