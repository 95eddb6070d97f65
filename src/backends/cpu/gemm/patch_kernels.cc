#include "backends/cpu/gemm/patch_kernels.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/patch_kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

// A copy of a target and its Finish, which the compiler knows that no store changes.
struct LocalTarget {
  explicit LocalTarget(const Target& target)
      : finish(target.finish ? *target.finish : Finish{}), c(target) {
    c.finish = &finish;
  }
  LocalTarget(const LocalTarget&) = delete;

  Finish finish;
  Target c;
};

// Stores `width` <= kWidth pixels in every `row_step`-th row of c, for `count` channels.
template <int kWidth>
HWY_INLINE void store_pixels(const Floats* line, int64_t width, const Target& c, int64_t row,
                             int64_t row_step, int64_t channel, int64_t count) {
  if (width == kWidth && count == kLanes) {
    Floats pixels[kWidth][1];
    OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) pixels[x][0] = line[x];
    store_tile(pixels, c, row, channel, kLanes, row_step);
  } else {
    HWY_ALIGN float spilled[kWidth * kLanes];
    OARLOCK_UNROLLED for (int x = 0; x < kWidth; ++x) StoreFloats(line[x], spilled + x * kLanes);
    for (int64_t x = 0; x < width; ++x) {
      Floats pixel[1][1] = {{LoadFloats(spilled + x * kLanes)}};
      store_tile<true>(pixel, c, row + x * row_step, channel, count);
    }
  }
}

template <int kWidth>
HWY_INLINE void store_line(const Floats* line, const TileTarget& tile, int64_t y, int64_t channel,
                           int64_t count) {
  store_pixels<kWidth>(line, tile.width, tile.c, y * tile.line_rows, 1, channel, count);
}

// Multiplies by Winograd's B^T for the points of prim::winograd_weight_transform(), in place.
HWY_INLINE void transform_input(Floats (&d)[4]) {
  const Floats d1 = d[1];
  d[0] = hn::Sub(d[0], d[2]);
  d[1] = hn::Add(d1, d[2]);
  d[2] = hn::Sub(d[2], d1);
  d[3] = hn::Sub(d1, d[3]);
}

HWY_INLINE void transform_input(Floats (&d)[6]) {
  const Floats two = Splat(2);
  const Floats four = Splat(4);
  const Floats even1 = hn::NegMulAdd(four, d[2], d[4]);
  const Floats odd1 = hn::NegMulAdd(four, d[1], d[3]);
  const Floats even2 = hn::Sub(d[4], d[2]);
  const Floats odd2 = hn::Sub(d[3], d[1]);
  d[0] = hn::MulAdd(four, hn::Sub(d[0], d[2]), even2);
  d[5] = hn::NegMulAdd(four, odd2, hn::Sub(d[5], d[3]));
  d[1] = hn::Add(even1, odd1);
  d[2] = hn::Sub(even1, odd1);
  d[3] = hn::MulAdd(two, odd2, even2);
  d[4] = hn::NegMulAdd(two, odd2, even2);
}

// Multiplies by A^T, leaving the result in all but the last two elements.
HWY_INLINE void transform_output(Floats (&m)[4]) {
  m[0] = hn::Add(m[0], hn::Add(m[1], m[2]));
  m[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
}

HWY_INLINE void transform_output(Floats (&m)[6]) {
  const Floats sum1 = hn::Add(m[1], m[2]);
  const Floats difference1 = hn::Sub(m[1], m[2]);
  const Floats sum2 = hn::Add(m[3], m[4]);
  const Floats difference2 = hn::Sub(m[3], m[4]);
  m[0] = hn::Add(m[0], hn::Add(sum1, sum2));
  m[1] = hn::MulAdd(Splat(2), difference2, difference1);
  m[2] = hn::MulAdd(Splat(4), sum2, sum1);
  m[3] = hn::Add(hn::MulAdd(Splat(8), difference2, difference1), m[5]);
}

template <int kSide, bool kPartial>
HWY_INLINE void input_vector(const float* const* pixels, int64_t channel, int64_t count,
                             float* points, int64_t point_stride) {
  Floats half[kSide][kSide];
  OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x) {
    Floats column[kSide];
    OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) {
      const float* source = pixels[y * kSide + x] + channel;
      column[y] = kPartial ? LoadFirst(source, count) : LoadFloats(source);
    }
    transform_input(column);
    OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) half[y][x] = column[y];
  }
  points += channel;
  OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) {
    Floats line[kSide];
    OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x) line[x] = half[y][x];
    transform_input(line);
    OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x, points += point_stride) {
      StoreFloats(line[x], points);
    }
  }
}

template <int kSide>
void input(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes) {
    input_vector<kSide, false>(pixels, channel, kLanes, points, point_stride);
  }
  if (channel < channels) {
    input_vector<kSide, true>(pixels, channel, channels - channel, points, point_stride);
  }
}

template <int kSide>
bool output(const float* points, int64_t point_stride, int64_t channels, const TileTarget& tile) {
  constexpr int kTile = kSide - 2;
  Floats total = Splat(0);
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const int64_t count = std::min(channels - channel, kLanes);
    Floats half[kTile][kSide];
    for (int x = 0; x < kSide; ++x) {
      Floats column[kSide];
      OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) {
        column[y] = LoadFloats(points + (y * kSide + x) * point_stride + channel);
      }
      transform_output(column);
      OARLOCK_UNROLLED for (int y = 0; y < kTile; ++y) half[y][x] = column[y];
    }
    for (int64_t y = 0; y < tile.height; ++y) {
      Floats line[kSide];
      OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x) line[x] = half[y][x];
      transform_output(line);
      Floats sum = line[0];
      OARLOCK_UNROLLED for (int x = 1; x < kTile; ++x) sum = hn::Add(sum, line[x]);
      total = hn::Add(total, sum);
      store_line<kTile>(line, tile, y, channel, count);
    }
  }
  return std::isfinite(HorizontalSum(total));
}

constexpr int kLineTile = LineTransforms::kTile;
constexpr int kLinePoints = LineTransforms::kPoints;

// The point 1/2 multiplies the polynomials of the other six by x - 1/2, and its own is the one that
// infinity had.
template <bool kPartial>
HWY_INLINE void line_input_vector(const float* (&pixels)[kLinePoints], int64_t channel,
                                  int64_t count, float* points, int64_t point_stride) {
  Floats d[kLinePoints];
  OARLOCK_UNROLLED for (int i = 0; i < kLinePoints; ++i) {
    d[i] = kPartial ? LoadFirst(pixels[i] + channel, count) : LoadFloats(pixels[i] + channel);
  }
  Floats e[6];
  OARLOCK_UNROLLED for (int i = 0; i < 6; ++i) e[i] = hn::NegMulAdd(Splat(0.5F), d[i], d[i + 1]);
  const Floats at_half = hn::NegMulAdd(Splat(4), hn::Sub(d[3], d[1]), hn::Sub(d[5], d[3]));
  transform_input(e);
  points += channel;
  OARLOCK_UNROLLED for (int i = 0; i < 6; ++i, points += point_stride) StoreFloats(e[i], points);
  StoreFloats(at_half, points);
}

void line_input(const LineTransforms::Tiles& shape, const float* line, int64_t first,
                int64_t length, const float* zeros, float* points) {
  const auto [count, dilation, channels, tile_stride, point_stride] = shape;
  for (int64_t tile = 0; tile < count; tile += dilation, first += kLineTile * dilation) {
    for (int64_t start = first; start < first + dilation; ++start, points += tile_stride) {
      const float* pixels[kLinePoints];
      OARLOCK_UNROLLED for (int i = 0; i < kLinePoints; ++i) {
        const int64_t at = start + i * dilation;
        pixels[i] = at >= 0 && at < length ? line + at * channels : zeros;
      }
      int64_t channel = 0;
      for (; channel + kLanes <= channels; channel += kLanes) {
        line_input_vector<false>(pixels, channel, kLanes, points, point_stride);
      }
      if (channel < channels)
        line_input_vector<true>(pixels, channel, channels - channel, points, point_stride);
    }
  }
}

bool line_output(const LineTransforms::Tiles& shape, const float* points, const Target& target,
                 int64_t length) {
  const auto [count, dilation, channels, tile_stride, point_stride] = shape;
  const LocalTarget local(target);
  Floats poison = hn::Zero(kFloats);
  for (int64_t tile = 0; tile < count; tile += dilation) {
    const int64_t first = tile * kLineTile;
    for (int64_t row = first; row < first + dilation; ++row, points += tile_stride) {
      int64_t width = kLineTile;
      while (width > 0 && row + (width - 1) * dilation >= length) --width;
      for (int64_t channel = 0; channel < channels; channel += kLanes) {
        Floats m[6];
        OARLOCK_UNROLLED for (int i = 0; i < 6; ++i) m[i] =
            LoadFloats(points + i * point_stride + channel);
        const Floats at_half = LoadFloats(points + 6 * point_stride + channel);
        transform_output(m);
        OARLOCK_UNROLLED for (int i = 0; i < kLineTile; ++i) m[i] =
            hn::MulAdd(Splat(1.0F / static_cast<float>(1 << i)), at_half, m[i]);
        poison = hn::MulAdd(hn::Add(hn::Add(m[0], m[1]), hn::Add(m[2], m[3])), hn::Zero(kFloats),
                            poison);
        store_pixels<kLineTile>(m, width, local.c, row, dilation, channel,
                                std::min(channels - channel, kLanes));
      }
    }
  }
  return HorizontalSum(poison) == 0;
}

constexpr int kDepthwiseHeight = kLanes == 16 ? 4 : 2;
constexpr int kDepthwiseWidth = 4;

// Each pixel is loaded once, and stays in a register while the kernel's columns pass over it.
template <int kKernel>
void depthwise(const float* const* pixels, const float* weights, int64_t channels,
               const TileTarget& target) {
  constexpr int kSide = kDepthwiseWidth + kKernel - 1;
  const LocalTarget local(target.c);
  const TileTarget tile{local.c, target.line_rows, target.height, target.width};
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector overlaps the one before it.
    const int64_t channel = std::min(next, channels - kLanes);
    Floats sums[kDepthwiseHeight][kDepthwiseWidth];
    clear_tile(sums);
    OARLOCK_UNROLLED for (int line = 0; line < kDepthwiseHeight + kKernel - 1; ++line) {
      Floats x[kSide];
      OARLOCK_UNROLLED for (int column = 0; column < kSide; ++column) {
        x[column] = LoadFloats(pixels[line * kSide + column] + channel);
        const int tap = column - (kDepthwiseWidth - 1);
        OARLOCK_UNROLLED for (int y = 0; y < kDepthwiseHeight; ++y) {
          if (tap < 0 || y > line || line - y >= kKernel) continue;
          const Floats weight =
              LoadFloats(weights + ((line - y) * kKernel + tap) * channels + channel);
          OARLOCK_UNROLLED for (int i = 0; i < kDepthwiseWidth; ++i)
              add_product(sums[y][i], x[tap + i], weight);
        }
      }
    }
    OARLOCK_UNROLLED for (int y = 0; y < kDepthwiseHeight; ++y) {
      if (y < tile.height) store_line<kDepthwiseWidth>(sums[y], tile, y, channel, kLanes);
    }
  }
}

DepthwisePatch depthwise_for(int64_t kernel) {
  return {kDepthwiseHeight, kDepthwiseWidth,
          kernel == 3   ? depthwise<3>
          : kernel == 5 ? depthwise<5>
          : kernel == 7 ? depthwise<7>
                        : nullptr};
}

constexpr LineTransforms kLine{line_input, line_output};
constexpr WinogradTransforms kTile2{input<4>, output<4>};
constexpr WinogradTransforms kTile4{input<6>, output<6>};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

WinogradTransforms winograd_transforms(int64_t tile, Isa isa) {
  return tile == 2 ? OARLOCK_FOR_ISA(isa, kTile2) : OARLOCK_FOR_ISA(isa, kTile4);
}

LineTransforms line_transforms(Isa isa) { return OARLOCK_FOR_ISA(isa, kLine); }

DepthwisePatch depthwise_patch(int64_t kernel, Isa isa) {
  return OARLOCK_FOR_ISA(isa, depthwise_for)(kernel);
}

}  // namespace oarlock::cpu::gemm
#endif
