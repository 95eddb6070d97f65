#include "backends/cpu/gemm/conv/plane_kernels.h"

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/conv/plane_kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/conv/clamp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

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
      float* const output = w.output + row * w.pixel_stride;
      const float* windows[kRows];
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        windows[r] = w.pixels + w.places[row + r];
        prefetch_line(output, r * w.pixel_stride);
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
      store_strip(sums, output, w.pixel_stride, w.channels);
    }
    next_weights = next;
  }

  ScatteredWindows w;
};

void multiply_windows(const ScatteredWindows& windows) {
  run_strip(WindowProduct{windows}, windows.count, windows.weights, windows.depth);
}

constexpr PlaneKernels kPlaneKernels{kStrip, copy, expand, multiply_windows};

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

PlaneKernels plane_kernels(Isa isa) { return OARLOCK_FOR_ISA(isa, kPlaneKernels); }

}  // namespace oarlock::cpu::gemm
#endif
