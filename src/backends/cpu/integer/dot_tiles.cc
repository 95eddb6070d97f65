#include <algorithm>

#include "backends/cpu/integer/byte_tiles.h"
#include "backends/cpu/simd/targets.h"
#include "base/math.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/dot_tiles.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/byte_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRows = HWY_TARGET == HWY_SCALAR ? 2 : 6;
constexpr int kPanels = HWY_TARGET == HWY_AVX3 ? 4 : 1;
constexpr uint8_t kNeutralCode = kByteDotIsSigned ? 0x80 : 0;

// What a tile fetches into the second-level cache, a step for each group. All at once, the fetches
// would queue up and stall it.
struct Fetch {
  uintptr_t address;
  int64_t step;
};

template <int R, int P>
HWY_INLINE void multiply_tile(const ByteSlice& slice, int64_t row, int64_t panel, Fetch fetch) {
  constexpr int kVectors = P * kPanelVectors;
  const std::byte* left = slice.left + row * slice.row_bytes;
  const int8_t* right = slice.right + panel * slice.panel_stride;
  const int64_t row_bytes = slice.row_bytes;
  const int64_t panel_stride = slice.panel_stride;
  Int32s sums[R][kVectors];
  OARLOCK_EACH(r, R) OARLOCK_EACH(v, kVectors) sums[r][v] = hn::Zero(kInts);
  for (int64_t groups = slice.groups; groups > 0; --groups, left += 4, right += kGroupBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(fetch.address), 0, 2);
    fetch.address += fetch.step;
    Int32s b[kVectors];
    OARLOCK_EACH(v, kVectors) {
      b[v] = LoadWords(right + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes * 4);
    }
    OARLOCK_EACH(r, R) {
      const Int32s a = SplatWord(left + r * row_bytes);
      OARLOCK_EACH(v, kVectors) AddByteDot(sums[r][v], a, b[v]);
    }
  }
  int32_t* target = slice.sums + row * kStripColumns + panel * kBytePanel;
  if (slice.accumulate) {
    // Hidden from GCC, which would otherwise work out every address for both uses, and spill them.
    const int32_t* earlier = target;
    asm("" : "+r"(earlier));
    OARLOCK_EACH(r, R) OARLOCK_EACH(v, kVectors) {
      sums[r][v] = hn::Add(sums[r][v], hn::LoadU(kInts, earlier + r * kStripColumns + v * kLanes));
    }
  }
  OARLOCK_EACH(r, R) OARLOCK_EACH(v, kVectors) {
    hn::StoreU(sums[r][v], kInts, target + r * kStripColumns + v * kLanes);
  }
}

template <int R>
HWY_INLINE void fetch_rows(const StripBytes& bytes, int64_t row) {
  for (int64_t at = 0; at < bytes.count; at += kGroupBytes) {
    const uintptr_t first = bytes.address + row * bytes.row_bytes + at;
    OARLOCK_EACH(r, R) {
      __builtin_prefetch(reinterpret_cast<const void*>(first + r * bytes.row_bytes), 0, 2);
    }
  }
}

// The tiles take turns to fetch the panels that come next, each a part of one.
template <int P, int R = kRows>
HWY_NOINLINE void multiply_rows(const ByteSlice& slice, int64_t row, int64_t panel) {
  const int64_t parts = std::max<int64_t>(ceil_div(slice.rows, kRows) / P, 1);
  const int64_t step = ceil_div(kGroupBytes, parts);
  const uintptr_t ahead = panel_ahead(slice, panel + P);
  for (; row + R <= slice.rows; row += R) {
    if (panel == 0) {
      fetch_rows<R>(slice.results, row);
      fetch_rows<R>(slice.addends, row);
    }
    const int64_t tile = row / kRows;
    const int64_t part = std::min(tile / P, parts - 1);
    multiply_tile<R, P>(slice, row, panel,
                        {ahead + tile % P * slice.panel_stride + part * step * slice.groups, step});
  }
  if constexpr (R > 1) {
    if (row < slice.rows) multiply_rows<P, R - 1>(slice, row, panel);
  }
}

template <int P>
void multiply_panels(const ByteSlice& slice, int64_t panel) {
  for (; panel + P <= slice.panels; panel += P) multiply_rows<P>(slice, 0, panel);
  if constexpr (P > 1) multiply_panels<P / 2>(slice, panel);
}

void multiply(const ByteSlice& slice) { multiply_panels<kPanels>(slice, 0); }

constexpr ByteTiles kDotTiles{.method = HWY_TARGET == HWY_SCALAR ? "portable" : "dot",
                              .rows = kRows,
                              .columns = kPanels * kBytePanel,
                              .element_bytes = 1,
                              .neutral_code = kNeutralCode,
                              .multiply = multiply};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ByteTiles dot_tiles(Isa isa) { return OARLOCK_FOR_ISA(isa, kDotTiles); }

}  // namespace oarlock::cpu
#endif
