#include "backends/cpu/gemm/conv/sliders.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/conv/sliders.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/conv/clamp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

// Vector `v` of a pixel, with channel `member` of each group in all the lanes of that group.
template <int kGroup>
HWY_INLINE Floats spread_member(const float* pixel, int v, int member) {
  if constexpr (kGroup >= kLanes) {
    return Splat(pixel[v * kLanes / kGroup * kGroup + member]);
  } else {
    const Floats x = LoadFloats(pixel + v * kLanes);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    if constexpr (kGroup == 4) {
      return member == 0   ? hn::Broadcast<0>(x)
             : member == 1 ? hn::Broadcast<1>(x)
             : member == 2 ? hn::Broadcast<2>(x)
                           : hn::Broadcast<3>(x);
    }
#endif
    const Int32s firsts = hn::And(hn::Iota(kInts, 0), hn::Set(kInts, -kGroup));
    return hn::TableLookupLanes(
        x, hn::IndicesFromVec(kFloats, hn::Add(firsts, hn::Set(kInts, member))));
  }
}

// Adds what channel `member` of each group gives at one tap.
template <int kGroup, int kWidth, int kVectors>
HWY_INLINE void add_member(Floats (&sums)[kWidth][kVectors], const float* pixels, int member,
                           const float* weights, int64_t panel_stride) {
  if constexpr (kGroup > kLanes) {
    Floats factors[kVectors];
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      factors[v] = load_strip(weights, v, panel_stride);
    }
    OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) {
      OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
        add_product(sums[x][v], spread_member<kGroup>(pixels + x * kStrip, v, member), factors[v]);
      }
    }
  } else {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats factor = load_strip(weights, v, panel_stride);
      OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) {
        if constexpr (kGroup == 1) {
          // The load becomes an operand, with no register or instruction of its own.
          sums[x][v] = hn::MulAdd(factor, LoadFloats(pixels + x * kStrip + v * kLanes), sums[x][v]);
        } else {
          add_product(sums[x][v], spread_member<kGroup>(pixels + x * kStrip, v, member), factor);
        }
      }
    }
  }
}

// Keeps the compiler from indexing the loads, each of which would then be an instruction of its
// own.
HWY_INLINE const float* as_base(const float* address) {
  asm("" : "+r"(address));
  return address;
}

template <int kGroup, int kWidth, int kVectors>
HWY_INLINE void add_taps(Floats (&sums)[kWidth][kVectors], const PlaneWindows& w,
                         const float* first, const int64_t* tap) {
  constexpr int kUnrolled = std::min(kGroup, kLanes == 1 ? 1 : 4);
  const int64_t* const end = tap + w.tap_count;
  const float* weights = w.weights.data;
  do {
    const float* const pixels = as_base(first + *tap);
    for (int member = 0; member < kGroup; member += kUnrolled) {
      OARLOCK_UNROLLED for (int i = 0; i < kUnrolled; ++i, weights += kPanel) {
        add_member<kGroup>(sums, pixels, member + i, weights, w.weights.panel_stride);
      }
    }
  } while (++tap != end);
}

// Adds a run of taps to vector kVector and those after it, and loads each pixel once.
template <int kLength, int kVector = 0, int kWidth, int kVectors>
HWY_INLINE void add_run(Floats (&sums)[kWidth][kVectors], const float* pixels, const float* weights,
                        int64_t tap_stride, int64_t panel_stride) {
  Floats factors[kLength];
  Floats line[kWidth + kLength - 1];
  OARLOCK_UNROLLED for (int i = 0; i < kLength; ++i) {
    factors[i] = load_strip(weights + i * tap_stride, kVector, panel_stride);
    line[i] = LoadFloats(pixels + i * kStrip + kVector * kLanes);
  }
  OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) {
    line[x + kLength - 1] = LoadFloats(pixels + (x + kLength - 1) * kStrip + kVector * kLanes);
    // Through a copy, or GCC keeps all the sums in memory.
    Floats sum = sums[x][kVector];
    OARLOCK_UNROLLED for (int i = 0; i < kLength; ++i) add_product(sum, line[x + i], factors[i]);
    sums[x][kVector] = sum;
  }
  if constexpr (kVector + 1 < kVectors)
    add_run<kLength, kVector + 1>(sums, pixels, weights, tap_stride, panel_stride);
}

// Adds the runs of kLength taps of a depthwise window, and then the shorter ones.
template <int kLength, int kWidth, int kVectors>
HWY_INLINE void add_runs(Floats (&sums)[kWidth][kVectors], const PlaneWindows& w,
                         const float* first, const int64_t* taps) {
  const int64_t tap_stride = w.runs->step * kPanel;
  for (const int64_t tap : w.runs->firsts[kLength - 1]) {
    const float* const pixels = as_base(first + taps[tap]);
    const float* const weights = w.weights.data + tap * kPanel;
    if constexpr (kLength == 1) {
      add_member<1>(sums, pixels, 0, weights, w.weights.panel_stride);
    } else {
      add_run<kLength>(sums, pixels, weights, tap_stride, w.weights.panel_stride);
    }
  }
  if constexpr (kLength > 1) add_runs<kLength - 1>(sums, w, first, taps);
}

template <int kGroup, int kWidth, int kVectors>
void slide(const PlaneWindows& w) {
  const StripClamp<kVectors> clamp(w.clamp, w.channels);
  for (int64_t line = 0; line < w.lines; ++line) {
    const int64_t* const taps = w.taps + line * w.tap_count;
    for (int64_t next = 0; next < w.width; next += kWidth) {
      // The last tile overlaps the one before it.
      const int64_t x = std::min(next, w.width - kWidth);
      float* const output = w.output + line * w.line_stride + x * w.pixel_stride;
      Floats sums[kWidth][kVectors];
      clamp.start(sums);
      // Only 32 registers leave room for the weights of a run.
      if constexpr (kGroup == 1 && kSums >= 24) {
        add_runs<TapRuns::kLongest>(sums, w, w.plane + x * kStrip, taps);
      } else {
        add_taps<kGroup>(sums, w, w.plane + x * kStrip, taps);
      }
      clamp.finish(sums);
      store_strip(sums, output, w.pixel_stride, w.channels);
    }
  }
}

// A tile of fewer than five pixels waits for its own sums, and each tile loads the weights.
constexpr int64_t cost_of_line(int64_t width, int64_t tile) {
  return tile > width ? kInt64Max : ceil_div(width, tile) * (std::max<int64_t>(tile, 5) + 1);
}

// Tries the tiles from kWidth down, unless a wider one already has a `cost` as low.
template <int kGroup, int kWidth>
SlideWindows best_slider(int64_t width, bool half, int64_t cost = kInt64Max) {
  const int64_t own = cost_of_line(width, kWidth);
  if constexpr (kWidth > 1) {
    constexpr int kNarrower = kWidth > 4 ? kWidth - 1 : 1;
    if (const auto better = best_slider<kGroup, kNarrower>(width, half, std::min(cost, own)))
      return better;
  }
  if (own >= cost) return nullptr;
  return half ? slide<kGroup, kWidth, kHalfVectors> : slide<kGroup, kWidth, kStripVectors>;
}

template <int kGroup = kPanel / 2>
SlideWindows slider(int64_t group, int64_t width, int64_t channels) {
  if constexpr (kGroup > 1) {
    if (group < kGroup) return slider<kGroup / 2>(group, width, channels);
  }
  // With one vector of weights at a time, AVX2 has the registers for a seventh pixel.
  constexpr int kWidest = kLanes == 8 && kGroup != 2 && kGroup <= kLanes ? 7 : kStripRows;
  return best_slider<kGroup, kWidest>(width, channels <= kStrip / 2);
}

constexpr auto kChooseSlider = slider<>;

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

SlideWindows choose_slider(Isa isa, int64_t group, int64_t width, int64_t channels) {
  return OARLOCK_FOR_ISA(isa, kChooseSlider)(group, width, channels);
}

}  // namespace oarlock::cpu::gemm
#endif
