// The register tile of the convolutions that go strip by strip. A strip is a few output channels,
// whose weights stay in the first-level cache while the pixels pass. Compiled once for each Highway
// target.
#if defined(OARLOCK_GEMM_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_GEMM_STRIP_INL_H
#undef OARLOCK_GEMM_STRIP_INL_H
#else
#define OARLOCK_GEMM_STRIP_INL_H
#endif

#include "backends/cpu/gemm/multiply-inl.h"
#include "base/math.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

constexpr int64_t kStrip = std::max(kPanel, 2 * kLanes);
constexpr int kStripVectors = kStrip / kLanes;
// More rows would run out of registers for their addresses.
constexpr int kStripRows = std::clamp(kSums / kStripVectors, 1, 8);

// Vector `v` of a row of panels.
HWY_INLINE Floats load_strip(const float* row, int v, int64_t panel_stride) {
  return LoadFloats(row + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
}

// Rows in the fewest tiles, of which the last ones are each a row short.
struct RowTiles {
  explicit RowTiles(int64_t count)
      : tiles(ceil_div(count, kStripRows)),
        rows(ceil_div(count, tiles)),
        full(count - (rows - 1) * tiles) {}

  int64_t tiles;
  int64_t rows;
  int64_t full;
};

// Memory that is fetched at an even rate, and need not exist.
struct Stream {
  Stream(const float* base, int64_t offset, int64_t step_bytes)
      : at(reinterpret_cast<uintptr_t>(base) + offset * sizeof(float)), step(step_bytes) {}

  HWY_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
    at += step;
  }

  uintptr_t at;
  int64_t step;
};

// sums += a b. Calls `meanwhile` once for every four rows of b.
template <int kRows, int kVectors, class Meanwhile>
HWY_INLINE void add_products(Floats (&sums)[kRows][kVectors], const float* a, int64_t a_stride,
                             const Panels& b, int64_t depth, Meanwhile meanwhile) {
  const float* left[kRows];
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) left[r] = a + r * a_stride;
  const float* right = b.data;
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    meanwhile();
    OARLOCK_UNROLLED for (int i = 0; i < 4; ++i, right += b.row_stride) {
      add_outer_product(sums, left, k + i, right, b.panel_stride);
    }
  }
  for (; k < depth; ++k, right += b.row_stride) {
    add_outer_product(sums, left, k, right, b.panel_stride);
  }
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
