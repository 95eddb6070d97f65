#include "backends/cpu/simd/layer_loops.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#include "program/primitives/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/layer_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

// The first `count` lanes, or all of them if there are as many.
HWY_INLINE Floats LoadUpTo(const float* from, int64_t count) {
  return count >= kLanes ? LoadFloats(from) : LoadFirst(from, count);
}
HWY_INLINE void StoreUpTo(Floats v, float* to, int64_t count) {
  if (count >= kLanes) return StoreFloats(v, to);
  StoreFirst(v, to, count);
}

// Along the last axis, the lanes are positions.
void resample_line(const ResampleTables& t, const float* x, float* y, int64_t begin, int64_t end) {
  const Int32s last = hn::Set(kInts, static_cast<int32_t>(t.length - 1));
  const Int32s earliest = hn::Set(kInts, static_cast<int32_t>(-t.taps));
  for (int64_t at = begin; at < end; at += kLanes) {
    const int64_t count = end - at;
    Int32s index = BitsOf(LoadUpTo(reinterpret_cast<const float*>(t.first + at), count));
    index = hn::Min(hn::Max(index, earliest), last);
    Floats sum = Splat(0);
    for (int64_t tap = 0; tap < t.taps; ++tap) {
      const Floats weight = LoadUpTo(t.weights + tap * t.positions + at, count);
      const Floats element = hn::GatherIndex(kFloats, x, hn::Max(index, hn::Zero(kInts)));
      sum = hn::MulAdd(weight, hn::IfThenZeroElse(hn::Eq(weight, Splat(0)), element), sum);
      index = hn::Min(hn::Add(index, hn::Set(kInts, 1)), last);
    }
    StoreUpTo(sum, y + at, count);
  }
}

template <bool kAccumulate>
HWY_INLINE void add_row(float weight, const float* x, float* y, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats before = kAccumulate ? LoadUpTo(y + i, count - i) : Splat(0);
    StoreUpTo(hn::MulAdd(Splat(weight), LoadUpTo(x + i, count - i), before), y + i, count - i);
  }
}

void resample(const ResampleTables& t, const float* x, float* y, int64_t begin, int64_t end) {
  if (t.inner == 1 && std::max(t.length, t.taps) <= INT32_MAX) {
    return resample_line(t, x, y, begin, end);
  }
  const int64_t inner = t.inner;
  for (int64_t at = begin; at < end; ++at) {
    float* row = y + at * inner;
    Floats narrow = Splat(0);
    bool started = false;
    for (int64_t tap = 0; tap < t.taps; ++tap) {
      const float weight = t.weights[tap * t.positions + at];
      if (weight == 0) continue;
      const float* source = x + std::clamp<int64_t>(t.first[at] + tap, 0, t.length - 1) * inner;
      if (inner <= kLanes) {
        narrow = hn::MulAdd(Splat(weight), LoadUpTo(source, inner), narrow);
      } else if (started) {
        add_row<true>(weight, source, row, inner);
      } else {
        add_row<false>(weight, source, row, inner);
      }
      started = true;
    }
    if (inner <= kLanes) {
      StoreUpTo(narrow, row, inner);
    } else if (!started) {
      std::fill_n(row, inner, 0.0F);
    }
  }
}

template <bool kMax>
void combine(const float* image, int64_t channels, const int64_t* pixels, const float* weights,
             int64_t count, float* result) {
  for (int64_t at = 0; at < channels; at += kLanes) {
    Floats total = Splat(0);
    for (int64_t i = 0; i < count; ++i) {
      const Floats x = LoadUpTo(image + pixels[i] * channels + at, channels - at);
      if constexpr (kMax) {
        const Floats term = hn::Mul(Splat(weights[i]), x);
        total = i == 0 ? term : hn::IfThenElse(hn::Lt(total, term), term, total);
      } else {
        total = hn::MulAdd(Splat(weights[i]), x, total);
      }
    }
    StoreUpTo(total, result + at, channels - at);
  }
}

template <int kGates>
HWY_INLINE Floats RecurrentSum(const CellOperands& o, int64_t unit, int gate) {
  using prim::kPanelWidth;
  return LoadFloats(o.sums + (unit / kPanelWidth * kGates + gate) * kPanelWidth +
                    unit % kPanelWidth);
}

HWY_INLINE Floats Projected(const CellOperands& o, int64_t unit, int gate) {
  return LoadUpTo(o.projected + gate * o.gate_stride + unit, o.units - unit);
}

template <int kGates>
HWY_INLINE Floats GateSum(const CellOperands& o, int64_t unit, int gate) {
  return hn::Add(Projected(o, unit, gate), RecurrentSum<kGates>(o, unit, gate));
}

void lstm_cell(const CellOperands& o) {
  for (int64_t unit = 0; unit < o.units; unit += kLanes) {
    const int64_t count = o.units - unit;
    const Floats fresh = hn::Mul(Sigmoid(GateSum<4>(o, unit, 0)), Tanh(GateSum<4>(o, unit, 3)));
    const Floats c =
        hn::MulAdd(Sigmoid(GateSum<4>(o, unit, 2)), LoadUpTo(o.c + unit, count), fresh);
    StoreUpTo(c, o.c + unit, count);
    StoreUpTo(hn::Mul(Sigmoid(GateSum<4>(o, unit, 1)), Tanh(c)), o.next_h + unit, count);
  }
}

void gru_cell(const CellOperands& o) {
  for (int64_t unit = 0; unit < o.units; unit += kLanes) {
    const int64_t count = o.units - unit;
    const Floats update = Sigmoid(GateSum<3>(o, unit, 0));
    const Floats reset = Sigmoid(GateSum<3>(o, unit, 1));
    const Floats kept = hn::Add(RecurrentSum<3>(o, unit, 2), LoadUpTo(o.bias + unit, count));
    const Floats candidate = Tanh(hn::MulAdd(reset, kept, Projected(o, unit, 2)));
    const Floats fresh = hn::Mul(hn::Sub(Splat(1), update), candidate);
    StoreUpTo(hn::MulAdd(update, LoadUpTo(o.h + unit, count), fresh), o.next_h + unit, count);
  }
}

// The columns from `column` on, kVectors at a time so that the sums down them overlap. Only a
// single vector may be partial.
template <int kVectors>
HWY_INLINE void update_columns(const StateUpdate& u, int64_t column) {
  const int64_t count = kVectors > 1 ? kLanes : u.width - column;
  Floats change[kVectors];
  Floats sums[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) sums[v] = Splat(0);
  for (int64_t i = 0; u.rate && i < u.depth; ++i) {
    const Floats factor = Splat(u.key[i] * u.decay[i * u.decay_stride]);
    const float* row = u.state + i * u.width + column;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(factor, LoadUpTo(row + v * kLanes, count), sums[v]);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const Floats value = LoadUpTo(u.value + column + v * kLanes, count);
    change[v] = hn::Mul(Splat(u.rate ? *u.rate : 1), hn::Sub(value, sums[v]));
  }
  // The first reader's pass also writes the state.
  for (int64_t reader = 0; reader < u.readers; ++reader) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[v] = Splat(0);
    for (int64_t i = 0; i < u.depth; ++i) {
      const Floats query = Splat(u.queries[reader * u.depth + i]);
      const Floats key = Splat(u.key[i]);
      const Floats decay = Splat(u.decay[i * u.decay_stride]);
      const float* row = (reader == 0 ? u.state : u.next_state) + i * u.width + column;
      float* next_row = u.next_state + i * u.width + column;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Floats s = LoadUpTo(row + v * kLanes, count);
        if (reader == 0) {
          s = hn::MulAdd(key, change[v], hn::Mul(decay, s));
          StoreUpTo(s, next_row + v * kLanes, count);
        }
        sums[v] = hn::MulAdd(query, s, sums[v]);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      StoreUpTo(sums[v], u.results + reader * u.width + column + v * kLanes, count);
    }
  }
}

void update_state(const StateUpdate& given) {
  const StateUpdate u = given;  // A copy, which the stores cannot change.
  int64_t column = 0;
  for (; column + 4 * kLanes <= u.width; column += 4 * kLanes) update_columns<4>(u, column);
  for (; column < u.width; column += kLanes) update_columns<1>(u, column);
}

constexpr LayerLoops kLayerLoops{resample,  combine<false>, combine<true>,
                                 lstm_cell, gru_cell,       update_state};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

const LayerLoops& layer_loops(Isa isa) { return OARLOCK_FOR_ISA(isa, kLayerLoops); }

}  // namespace oarlock::cpu
#endif
