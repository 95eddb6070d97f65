#include "backends/cpu/gemm/conv/line_transforms.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/conv/line_transforms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/conv/points-inl.h"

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

// Multiplies by A^T alone.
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

constexpr LineTransforms kLine{line_input, line_output};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

LineTransforms line_transforms(Isa isa) { return OARLOCK_FOR_ISA(isa, kLine); }

}  // namespace oarlock::cpu::gemm
#endif
