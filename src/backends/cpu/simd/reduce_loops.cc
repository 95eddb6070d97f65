#include "backends/cpu/simd/reduce_loops.h"

#include <algorithm>
#include <array>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/reduce_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// How many terms a lane sums along a row before it starts afresh.
constexpr int64_t kRunningTerms = 64;

template <Combine kCombine>
HWY_INLINE Floats Identity() {
  return Splat(kCombine == Combine::kSum ? 0 : kCombine == Combine::kMin ? kInfinity : -kInfinity);
}

template <Combine kCombine>
HWY_INLINE Floats Merge(Floats total, Floats x) {
  if constexpr (kCombine == Combine::kSum) return hn::Add(total, x);
  return kCombine == Combine::kMin ? MinOrNan(x, total) : MaxOrNan(x, total);
}

template <Combine kCombine>
void reduce_rows(const void* input, int64_t rows, int64_t length, double divisor, void* output) {
  const auto* x = static_cast<const float*>(input);
  auto* y = static_cast<float*>(output);
  const Floats identity = Identity<kCombine>();
  for (int64_t row = 0; row < rows; ++row, x += length) {
    Floats a = identity;
    int64_t i = 0;
    while (i + 4 * kLanes <= length) {
      Floats parts[4] = {identity, identity, identity, identity};
      const int64_t end = std::min(length, i + 4 * kLanes * kRunningTerms);
      for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
#pragma GCC unroll 4
        for (int v = 0; v < 4; ++v)
          parts[v] = Merge<kCombine>(parts[v], LoadFloats(x + i + v * kLanes));
      }
      a = Merge<kCombine>(a, Merge<kCombine>(Merge<kCombine>(parts[0], parts[1]),
                                             Merge<kCombine>(parts[2], parts[3])));
    }
    for (; i + kLanes <= length; i += kLanes) a = Merge<kCombine>(a, LoadFloats(x + i));
    if (i < length) a = Merge<kCombine>(a, LoadFirstOr(identity, x + i, length - i));
    if constexpr (kCombine == Combine::kSum) {
      y[row] = HorizontalSum(a) / static_cast<float>(divisor);
    } else if (!hn::AllFalse(kFloats, hn::IsNaN(a))) {
      y[row] = std::numeric_limits<float>::quiet_NaN();
    } else {
      y[row] = kCombine == Combine::kMax ? HorizontalMax(a) : -HorizontalMax(hn::Neg(a));
    }
  }
}

// kVectors vectors of one window's channels, or with kPartial the first `count` lanes of one.
template <Combine kCombine, int kVectors, bool kPartial>
HWY_INLINE void ReduceChannels(const float* x, const WindowRun& run, int64_t count, Floats divisor,
                               float* y) {
  Floats totals[kVectors];
#pragma GCC unroll 4
  for (Floats& total : totals) total = Identity<kCombine>();
  for (const int64_t line : run.lines) {
    for (int64_t tap = 0; tap < run.taps; ++tap) {
      const float* from = x + line + tap * run.tap_stride;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        totals[v] = Merge<kCombine>(totals[v], LoadPart<kPartial>(from + v * kLanes, count));
      }
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    StorePart<kPartial>(kCombine == Combine::kSum ? hn::Div(totals[v], divisor) : totals[v],
                        y + v * kLanes, count);
  }
}

template <Combine kCombine>
void reduce_windows(const void* input, const WindowRun& windows, double divisor, void* output) {
  const WindowRun run = windows;
  const Floats by = Splat(static_cast<float>(divisor));
  for (int64_t window = 0; window < run.windows; ++window) {
    const float* x = static_cast<const float*>(input) + window * run.window_stride;
    float* y = static_cast<float*>(output) + window * run.channels;
    int64_t c = 0;
    for (; c + 4 * kLanes <= run.channels; c += 4 * kLanes)
      ReduceChannels<kCombine, 4, false>(x + c, run, kLanes, by, y + c);
    for (; c + kLanes <= run.channels; c += kLanes)
      ReduceChannels<kCombine, 1, false>(x + c, run, kLanes, by, y + c);
    if (c < run.channels)
      ReduceChannels<kCombine, 1, true>(x + c, run, run.channels - c, by, y + c);
  }
}

// A last vector overlaps the one before it; fewer channels than lanes go to narrower vectors.
template <class T, int64_t kCount = HWY_LANES(T)>
void max_of_bytes(const void* input, const WindowRun& windows, double divisor, void* output) {
  if constexpr (kCount > 1) {
    if (windows.channels < kCount)
      return max_of_bytes<T, (kCount > 16 ? 16 : 1)>(input, windows, divisor, output);
  }
  const hn::CappedTag<T, kCount> tag;
  const WindowRun run = windows;
  for (int64_t window = 0; window < run.windows; ++window) {
    for (int64_t next = 0; next < run.channels; next += kCount) {
      const int64_t c = std::min(next, run.channels - kCount);
      const T* x = static_cast<const T*>(input) + window * run.window_stride + c;
      auto best = hn::Set(tag, std::numeric_limits<T>::lowest());
      for (const int64_t line : run.lines) {
        for (int64_t tap = 0; tap < run.taps; ++tap)
          best = hn::Max(best, hn::LoadU(tag, x + line + tap * run.tap_stride));
      }
      hn::StoreU(best, tag, static_cast<T*>(output) + window * run.channels + c);
    }
  }
}

void accumulate(const float* x, int64_t rows, int64_t length, float* output, int64_t y_stride) {
  for (int64_t row = 0; row < rows; ++row, x += length) {
    float* y = output + row * y_stride;
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes)
      StoreFloats(hn::Add(LoadFloats(y + i), LoadFloats(x + i)), y + i);
    const int64_t rest = length - i;
    if (rest > 0) StoreFirst(hn::Add(LoadFirst(y + i, rest), LoadFirst(x + i, rest)), y + i, rest);
  }
}

template <Combine kCombine>
constexpr ReduceLoops kLoopsFor{reduce_rows<kCombine>, reduce_windows<kCombine>};
constexpr std::array kLoops{kLoopsFor<Combine::kSum>, kLoopsFor<Combine::kMin>,
                            kLoopsFor<Combine::kMax>};

constexpr std::array kByteLoops{ReduceLoops{nullptr, max_of_bytes<uint8_t>},
                                ReduceLoops{nullptr, max_of_bytes<int8_t>}};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ReduceLoops float_reduce_loops(Combine combine, Isa isa) {
  return OARLOCK_FOR_ISA(isa, kLoops).at(static_cast<size_t>(combine));
}

ReduceLoops byte_max_loops(bool is_signed, Isa isa) {
  return OARLOCK_FOR_ISA(isa, kByteLoops)[is_signed ? 1 : 0];
}

AccumulateLoop accumulate_loop(Isa isa) { return OARLOCK_FOR_ISA(isa, accumulate); }

}  // namespace oarlock::cpu
#endif
