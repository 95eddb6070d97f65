#include "backends/cpu/gemm/conv/winograd_loops.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/conv/winograd_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/conv/points-inl.h"
#include "backends/cpu/gemm/conv/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

template <int kWidth>
HWY_INLINE void store_line(const Floats* line, const TileTarget& tile, int64_t y, int64_t channel,
                           int64_t count) {
  store_pixels<kWidth>(line, tile.width, tile.c, y * tile.line_rows, tile.pixel_rows, channel,
                       count);
}

// Multiplies by the factors that transform_taps() leaves out, and then by A^T. The result is in all
// but the last two elements.
HWY_INLINE void scale_and_transform(Floats (&m)[4]) {
  m[0] = hn::MulAdd(Splat(0.5F), hn::Add(m[1], m[2]), m[0]);
  m[1] = hn::MulSub(Splat(0.5F), hn::Sub(m[1], m[2]), m[3]);
}

HWY_INLINE void scale_and_transform(Floats (&m)[6]) {
  const Floats sum1 = hn::Mul(hn::Add(m[1], m[2]), Splat(-1.0F / 6));
  const Floats difference1 = hn::Mul(hn::Sub(m[1], m[2]), Splat(-1.0F / 6));
  const Floats sum2 = hn::Add(m[3], m[4]);
  const Floats difference2 = hn::Sub(m[3], m[4]);
  m[0] = hn::MulAdd(Splat(1.0F / 24), sum2, hn::MulAdd(Splat(0.25F), m[0], sum1));
  m[1] = hn::MulAdd(Splat(1.0F / 12), difference2, difference1);
  m[2] = hn::NegMulAdd(Splat(-1.0F / 6), sum2, sum1);
  m[3] = hn::MulAdd(Splat(1.0F / 3), difference2, hn::Add(difference1, m[5]));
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
void input(const float* const* pixels, int64_t first, int64_t count, float* points,
           int64_t point_stride) {
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    input_vector<kSide, false>(pixels, first + done, kLanes, points + done, point_stride);
  }
  if (done < count) {
    input_vector<kSide, true>(pixels, first + done, count - done, points + done, point_stride);
  }
}

// One pair of rows, as [depth, 2, kSide, kStrip].
template <int kSide, int kVectors, int kPair = kSide / 2 - 1>
void transform_weights(const PointProducts& p, int pair) {
  if constexpr (kPair > 0) {
    if (pair < kPair) return transform_weights<kSide, kVectors, kPair - 1>(p, pair);
  }
  const int64_t tap_stride = p.tap_stride;
  const int64_t panel_stride = p.weights.panel_stride;
  float* target = p.point_weights;
  for (const float *taps = p.weights.data, *end = taps + p.depth * kPanel; taps != end;
       taps += kPanel, target += 2 * kSide * kStrip) {
    Floats halves[2][kVectors][3];
    Floats points[kSide];
    // The nine taps may share a cache set, so each cache line is used up at once.
    OARLOCK_UNROLLED for (int x = 0; x < 3; ++x) {
      OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
        transform_column(taps, tap_stride, panel_stride, x, v, points);
        halves[0][v][x] = points[row_of<kSide>(kPair, 0)];
        halves[1][v][x] = points[row_of<kSide>(kPair, 1)];
      }
    }
    OARLOCK_UNROLLED for (int which = 0; which < 2; ++which) {
      OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
        transform_taps(halves[which][v], points);
        OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x) {
          StoreFloats(points[x], target + (which * kSide + x) * kStrip + v * kLanes);
        }
      }
    }
  }
}

// Deals the fetching of the next weights, a run for each tap of each panel, out to the tiles.
class NextWeights {
 public:
  NextWeights(const PointProducts& p, int64_t tiles)
      : first_(p.next_weights),
        run_stride_(p.tap_stride),
        step_(ceil_div(4 * kPanel, std::max<int64_t>(tiles / kRuns, 1))),
        share_(p.depth / 4 * step_) {}

  HWY_INLINE Stream take() {
    const Stream stream(first_, run_ * run_stride_ + done_, step_ * sizeof(float));
    if (++run_ == kRuns) {
      run_ = 0;
      done_ += share_;
    }
    return stream;
  }

 private:
  static constexpr int64_t kRuns = 9 * kStrip / kPanel;

  const float* first_;
  int64_t run_stride_;
  int64_t step_;
  int64_t share_;
  int64_t run_ = 0;
  int64_t done_ = 0;
};

template <int kSide, int kRows, int kVectors>
HWY_INLINE void multiply_tiles(const PointProducts& p, int64_t tiles, const float* weights,
                               const float*& inputs, float*& products, NextWeights& next_weights) {
  const int64_t stride = p.inputs.row_stride;
  for (; tiles > 0; --tiles, inputs += kRows * stride, products += kRows * kStrip) {
    Floats sums[kRows][kVectors];
    clear_tile(sums);
    Stream stream = next_weights.take();
    // The tiles follow each other in memory.
    Stream ahead(inputs, 2 * kStripRows * stride, 2 * kRows * sizeof(float));
    add_products(sums, inputs, stride, {weights, kPanel, 2 * kSide * kStrip}, p.depth, [&] {
      stream.fetch();
      ahead.fetch();
      ahead.fetch();
    });
    store_tile(sums, Target{products, kStrip, p.accumulate}, 0, 0);
  }
}

template <int kSide, int kVectors, int kRows = kStripRows>
HWY_NOINLINE void multiply_pair(const PointProducts& p, const RowTiles& tiles, int pair,
                                NextWeights& next_weights) {
  if constexpr (kRows > 1) {
    if (tiles.rows < kRows)
      return multiply_pair<kSide, kVectors, kRows - 1>(p, tiles, pair, next_weights);
  }
  for (int i = 0; i < 2 * kSide; ++i) {
    const int point = row_of<kSide>(pair, i / kSide) * kSide + i % kSide;
    const float* weights = p.point_weights + i * kStrip;
    const float* inputs = p.inputs.data + point * p.input_stride;
    float* products = p.products + point * p.product_stride;
    multiply_tiles<kSide, kRows, kVectors>(p, tiles.full, weights, inputs, products, next_weights);
    // Only more rows than one tile holds are divided.
    if constexpr (kRows > 1 && 2 * kRows > kStripRows) {
      multiply_tiles<kSide, kRows - 1, kVectors>(p, tiles.tiles - tiles.full, weights, inputs,
                                                 products, next_weights);
    }
  }
}

template <int kSide, int kVectors = kStripVectors>
void multiply_points(const PointProducts& p) {
  if constexpr (kVectors == kStripVectors) {
    if (p.columns <= kStrip / 2) return multiply_points<kSide, kVectors / 2>(p);
  }
  const RowTiles tiles(p.patches);
  NextWeights next_weights(p, kSide * kSide * tiles.tiles);
  for (int pair = 0; pair < kSide / 2; ++pair) {
    transform_weights<kSide, kVectors>(p, pair);
    multiply_pair<kSide, kVectors>(p, tiles, pair, next_weights);
  }
}

// Transforms the columns of a patch's points, for one vector of channels.
template <int kSide>
HWY_INLINE void output_columns(const float* points, int64_t point_stride,
                               Floats (&half)[kSide - 2][kSide]) {
  OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x, points += point_stride) {
    Floats column[kSide];
    OARLOCK_UNROLLED for (int y = 0; y < kSide; ++y) {
      column[y] = LoadFloats(points + y * kSide * point_stride);
    }
    scale_and_transform(column);
    OARLOCK_UNROLLED for (int y = 0; y < kSide - 2; ++y) half[y][x] = column[y];
  }
}

// Transforms a line of those, and adds its results to `total`.
template <int kSide>
HWY_INLINE void output_line(const Floats (&half)[kSide], Floats (&line)[kSide], Floats& total) {
  OARLOCK_UNROLLED for (int x = 0; x < kSide; ++x) line[x] = half[x];
  scale_and_transform(line);
  Floats sum = line[0];
  OARLOCK_UNROLLED for (int x = 1; x < kSide - 2; ++x) sum = hn::Add(sum, line[x]);
  total = hn::Add(total, sum);
}

// The usual case, with nothing to decide for each line: a whole tile, whole vectors, and a Finish
// that has no scale and whose first addend is the same for all pixels.
template <int kSide, bool kHasResidual>
Floats output_whole(const float* points, int64_t point_stride, int64_t channels,
                    const TileTarget& tile, const Finish& finish) {
  constexpr int kTile = kSide - 2;
  const auto [c, line_rows, height, width, pixel_rows] = tile;
  const float* const biases = finish.addends[0].data;
  const Matrix residuals = kHasResidual ? finish.addends[1].from(c.row, c.column) : Matrix{};
  const Floats lower = Splat(finish.has_lower ? finish.lower : -INFINITY);
  const Floats upper = Splat(finish.has_upper ? finish.upper : INFINITY);
  Floats total = Splat(0);
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    Floats half[kTile][kSide];
    output_columns(points + channel, point_stride, half);
    const Floats bias = biases ? LoadFloats(biases + c.column + channel) : Splat(0);
    OARLOCK_UNROLLED for (int y = 0; y < kTile; ++y) {
      Floats line[kSide];
      output_line(half[y], line, total);
      OARLOCK_UNROLLED for (int x = 0; x < kTile; ++x) {
        const int64_t row = y * line_rows + x * pixel_rows;
        Floats pixel = hn::Add(line[x], bias);
        if constexpr (kHasResidual)
          pixel = hn::Add(pixel, LoadFloats(residuals.data + row * residuals.row_stride + channel));
        StoreFloats(AtMost(AtLeast(pixel, lower), upper), c.data + row * c.row_stride + channel);
      }
    }
  }
  return total;
}

template <int kSide>
bool output(const float* points, int64_t point_stride, int64_t channels, const TileTarget& tile) {
  constexpr int kTile = kSide - 2;
  static constexpr Finish kNothing;
  const Finish& finish = tile.c.finish ? *tile.c.finish : kNothing;
  Floats total = Splat(0);
  int64_t channel = 0;
  if (tile.height == kTile && tile.width == kTile && !finish.has_scale &&
      finish.addends[0].row_stride == 0) {
    channel = channels - channels % kLanes;
    total = finish.addends[1].data
                ? output_whole<kSide, true>(points, point_stride, channel, tile, finish)
                : output_whole<kSide, false>(points, point_stride, channel, tile, finish);
  }
  for (; channel < channels; channel += kLanes) {
    Floats half[kTile][kSide];
    output_columns(points + channel, point_stride, half);
    for (int64_t y = 0; y < tile.height; ++y) {
      Floats line[kSide];
      output_line(half[y], line, total);
      store_line<kTile>(line, tile, y, channel, std::min(channels - channel, kLanes));
    }
  }
  return std::isfinite(HorizontalSum(total));
}

constexpr WinogradKernels kTile2{kStrip, input<4>, multiply_points<4>, output<4>};
constexpr WinogradKernels kTile4{kStrip, input<6>, multiply_points<6>, output<6>};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

WinogradKernels winograd_kernels(int64_t tile, Isa isa) {
  return tile == 2 ? OARLOCK_FOR_ISA(isa, kTile2) : OARLOCK_FOR_ISA(isa, kTile4);
}

}  // namespace oarlock::cpu::gemm
#endif
