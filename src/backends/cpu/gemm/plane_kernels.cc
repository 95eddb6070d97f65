#include "backends/cpu/gemm/plane_kernels.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/plane_kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

// The last strip may be narrow enough for half the vectors.
constexpr int kHalfVectors = kStripVectors / 2;

HWY_INLINE Floats load_up_to(const float* from, int64_t count) {
  return count >= kLanes ? LoadFloats(from) : count > 0 ? LoadFirst(from, count) : Splat(0);
}

// Starts a tile with the bias, and clamps it at the end.
template <int kVectors>
struct StripClamp {
  HWY_INLINE StripClamp(const Clamp& clamp, int64_t channels)
      : lower(clamp.lower),
        upper(clamp.upper),
        has_lower(lower != Clamp().lower),
        has_upper(upper != Clamp().upper) {
    for (int v = 0; v < kVectors; ++v) {
      const int64_t count = clamp.bias ? channels - v * kLanes : 0;
      StoreFloats(count > 0 ? load_up_to(clamp.bias + v * kLanes, count) : Splat(0),
                  bias + v * kLanes);
    }
  }

  template <int kRows>
  HWY_INLINE void start(Floats (&sums)[kRows][kVectors]) const {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = LoadFloats(bias + v * kLanes);
    }
  }

  template <int kRows>
  HWY_INLINE void finish(Floats (&sums)[kRows][kVectors]) const {
    if (has_lower) {
      const Floats bound = Splat(lower);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = AtLeast(sums[r][v], bound);
      }
    }
    if (has_upper) {
      const Floats bound = Splat(upper);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = AtMost(sums[r][v], bound);
      }
    }
  }

  HWY_ALIGN float bias[kVectors * kLanes];
  // Volatile, or they would each keep a register from the sums.
  volatile float lower;
  volatile float upper;
  bool has_lower;
  bool has_upper;
};

void copy(const PlaneFill& fill) {
  const auto [pixels, count, places, plane, channels] = fill;
  const float* source = pixels.data;
  if (channels == kStrip) {
    for (int64_t i = 0; i < count; ++i, source += pixels.row_stride) {
      float* target = plane + places[i];
      OARLOCK_UNROLLED for (int64_t at = 0; at < kStrip; at += kLanes) {
        StoreFloats(LoadFloats(source + at), target + at);
      }
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i, source += pixels.row_stride) {
    for (int64_t at = 0; at < channels; at += kLanes) {
      StoreFloats(load_up_to(source + at, channels - at), plane + places[i] + at);
    }
  }
}

// Stores the first `channels` channels of each row.
template <int kRows, int kVectors>
HWY_INLINE void store_strip(Floats (&sums)[kRows][kVectors], const Target& c, int64_t channels) {
  constexpr int kColumns = kVectors * kLanes;
  if (channels == kColumns) return store_tile(sums, c, 0, 0);
  HWY_ALIGN float spilled[kRows * kColumns];
  store_tile(sums, Target{spilled, kColumns}, 0, 0);
  store_block({spilled, kColumns}, c, kRows, channels);
}

template <int kRows = kStripRows, class Product>
void run_tiles(const Product& product, int64_t rows, int64_t begin, int64_t end, Stream& next) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return run_tiles<kRows - 1>(product, rows, begin, end, next);
  }
  if (product.channels() <= kStrip / 2)
    return product.template run<kRows, kHalfVectors>(begin, end, next);
  product.template run<kRows, kStripVectors>(begin, end, next);
}

// Covers the rows of a product with tiles, which share the fetching of the next strip's weights.
template <class Product>
void run_strip(const Product& product, int64_t rows, const Panels& weights, int64_t depth) {
  const RowTiles tiles(rows);
  Stream next(weights.data, depth * kStrip, ceil_div(4 * kStrip * sizeof(float), tiles.tiles));
  const int64_t first_short = tiles.full * tiles.rows;
  run_tiles(product, tiles.rows, 0, first_short, next);
  if (first_short < rows) run_tiles(product, tiles.rows - 1, first_short, rows, next);
}

struct Expansion {
  int64_t channels() const { return fill.channels; }

  template <int kRows, int kVectors>
  HWY_NOINLINE void run(int64_t row, int64_t end, Stream& next_weights) const {
    const StripClamp<kVectors> ends(clamp, fill.channels);
    Stream next = next_weights;
    for (; row < end; row += kRows) {
      Floats sums[kRows][kVectors];
      ends.start(sums);
      add_products(sums, fill.pixels.from(row, 0).data, fill.pixels.row_stride,
                   {weights.data, weights.panel_stride}, depth, [&] { next.fetch(); });
      ends.finish(sums);
      float* const plane = fill.plane;
      const int64_t* const places = fill.places + row;
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        float* target = plane + places[r];
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
          StoreFloats(sums[r][v], target + v * kLanes);
        }
      }
    }
    next_weights = next;
  }

  PlaneFill fill;
  int64_t depth;
  Panels weights;
  Clamp clamp;
};

void expand(const PlaneFill& fill, int64_t depth, const Panels& weights, const Clamp& clamp) {
  run_strip(Expansion{fill, depth, weights, clamp}, fill.count, weights, depth);
}

struct WindowProduct {
  int64_t channels() const { return w.channels; }

  template <int kRows, int kVectors>
  HWY_NOINLINE void run(int64_t row, int64_t end, Stream& next_weights) const {
    const StripClamp<kVectors> ends(w.clamp, w.channels);
    Stream next = next_weights;
    for (; row < end; row += kRows) {
      const Target c{w.output + row * w.pixel_stride, w.pixel_stride};
      const float* windows[kRows];
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        windows[r] = w.pixels + w.places[row + r];
        prefetch_line(c.data, r * c.row_stride);
      }
      Floats sums[kRows][kVectors];
      ends.start(sums);
      const float* weights = w.weights.data;
      const int64_t* offset = w.offsets;
      for (const int64_t* last = offset + w.depth / 4 * 4; offset != last;) {
        next.fetch();
        OARLOCK_UNROLLED for (int i = 0; i < 4; ++i, weights += kPanel) {
          add_outer_product(sums, windows, *offset++, weights, w.weights.panel_stride);
        }
      }
      for (; offset != w.offsets + w.depth; weights += kPanel) {
        add_outer_product(sums, windows, *offset++, weights, w.weights.panel_stride);
      }
      ends.finish(sums);
      store_strip(sums, c, w.channels);
    }
    next_weights = next;
  }

  ScatteredWindows w;
};

void multiply_windows(const ScatteredWindows& windows) {
  run_strip(WindowProduct{windows}, windows.count, windows.weights, windows.depth);
}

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

template <int kGroup, int kWidth, int kVectors>
void slide(const PlaneWindows& w) {
  constexpr int kUnrolled = std::min(kGroup, kLanes == 1 ? 1 : 4);
  const StripClamp<kVectors> clamp(w.clamp, w.channels);
  const int64_t panel_stride = w.weights.panel_stride;
  for (int64_t line = 0; line < w.lines; ++line) {
    const int64_t* const taps = w.taps + line * w.tap_count;
    const int64_t* const taps_end = taps + w.tap_count;
    for (int64_t next = 0; next < w.width; next += kWidth) {
      // The last tile overlaps the one before it.
      const int64_t x = std::min(next, w.width - kWidth);
      Floats sums[kWidth][kVectors];
      clamp.start(sums);
      const float* const first = w.plane + x * kStrip;
      const float* weights = w.weights.data;
      const int64_t* tap = taps;
      do {
        for (int member = 0; member < kGroup; member += kUnrolled) {
          OARLOCK_UNROLLED for (int i = 0; i < kUnrolled; ++i, weights += kPanel) {
            add_member<kGroup>(sums, first + *tap, member + i, weights, panel_stride);
          }
        }
      } while (++tap != taps_end);
      clamp.finish(sums);
      const Target c{w.output + line * w.line_stride + x * w.pixel_stride, w.pixel_stride};
      store_strip(sums, c, w.channels);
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

constexpr PlaneKernels kPlaneKernels{kStrip, copy, expand, slider<>, multiply_windows};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

PlaneKernels plane_kernels(Isa isa) { return OARLOCK_FOR_ISA(isa, kPlaneKernels); }

}  // namespace oarlock::cpu::gemm
#endif
