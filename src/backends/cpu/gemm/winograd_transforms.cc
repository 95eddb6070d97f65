// B^T d B and A^T m A, for the points of prim::winograd_weight_transform().
#include <algorithm>

#include "backends/cpu/gemm/winograd.h"
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

// Multiplies by B^T, in place.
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
  for (int x = 0; x < kSide; ++x) {
    Floats column[kSide];
    OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) {
      const float* source = pixels[y * kSide + x] + channel;
      column[y] = kPartial ? LoadFirst(source, count) : LoadFloats(source);
    }
    transform_input(column);
    OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) half[y][x] = column[y];
  }
  points += channel;
  for (int y = 0; y < kSide; ++y) {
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
void output(const float* points, int64_t point_stride, int64_t channels, const Target& c,
            int64_t line_rows, int64_t height, int64_t width) {
  constexpr int kTile = kSide - 2;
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
    for (int64_t y = 0; y < height; ++y) {
      Floats line[kSide];
      OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x) line[x] = half[y][x];
      transform_output(line);
      if (width == kTile && count == kLanes) {
        Floats pixels[kTile][1];
        OARLOCK_UNROLLED for (int x = 0; x < kTile; ++x) pixels[x][0] = line[x];
        store_tile(pixels, c, y * line_rows, channel);
      } else {
        OARLOCK_UNROLLED for (int x = 0; x < kTile; ++x) {
          Floats pixel[1][1] = {{line[x]}};
          if (x < width) store_tile<true>(pixel, c, y * line_rows + x, channel, count);
        }
      }
    }
  }
}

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

}  // namespace oarlock::cpu::gemm
#endif
