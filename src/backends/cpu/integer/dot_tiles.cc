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

void pack_row(const uint8_t* bytes, int64_t count, uint8_t flip, uint8_t zero_point,
              std::byte* row) {
  const hn::CappedTag<uint8_t, 32> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto* to = reinterpret_cast<uint8_t*>(row);
  flip ^= kNeutralCode;
  int64_t k = 0;
  for (; k + lanes <= count; k += lanes)
    hn::StoreU(hn::Xor(hn::LoadU(tag, bytes + k), hn::Set(tag, flip)), tag, to + k);
  for (; k < count; ++k) to[k] = bytes[k] ^ flip;
  for (; k % kPackedDepthUnit != 0; ++k) to[k] = zero_point ^ kNeutralCode;
}

template <int R, int P>
HWY_INLINE void multiply_tile(const ByteSlice& slice, int64_t row, int64_t panel) {
  constexpr int kVectors = P * kPanelVectors;
  const std::byte* left = slice.left + row * slice.row_bytes;
  const int8_t* right = slice.right + panel * slice.panel_stride;
  int32_t* target = slice.sums + row * kStripColumns + panel * kBytePanel;
  const int64_t row_bytes = slice.row_bytes;
  const int64_t panel_stride = slice.panel_stride;
  Int32s sums[R][kVectors];
  OARLOCK_EACH(r, R) OARLOCK_EACH(v, kVectors) sums[r][v] = hn::Zero(kInts);
  for (int64_t groups = slice.groups; groups > 0; --groups, left += 4, right += kGroupBytes) {
    Int32s b[kVectors];
    OARLOCK_EACH(v, kVectors) {
      b[v] = LoadWords(right + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes * 4);
    }
    OARLOCK_EACH(r, R) {
      const Int32s a = SplatWord(left + r * row_bytes);
      OARLOCK_EACH(v, kVectors) AddByteDot(sums[r][v], a, b[v]);
    }
  }
  const bool accumulate = slice.accumulate;
  OARLOCK_EACH(r, R) OARLOCK_EACH(v, kVectors) {
    StoreSums(sums[r][v], target + r * kStripColumns + v * kLanes, accumulate);
  }
}

template <int P, int R = kRows>
void multiply_rows(const ByteSlice& slice, int64_t row, int64_t panel, Lookahead& ahead) {
  for (; row + R <= slice.rows; row += R) {
    ahead.fetch();
    multiply_tile<R, P>(slice, row, panel);
  }
  if constexpr (R > 1) {
    if (row < slice.rows) multiply_rows<P, R - 1>(slice, row, panel, ahead);
  }
}

template <int P>
void multiply_panels(const ByteSlice& slice, int64_t panel) {
  for (; panel + P <= slice.panels; panel += P) {
    Lookahead ahead(slice, panel + P, P, ceil_div(slice.rows, kRows));
    multiply_rows<P>(slice, 0, panel, ahead);
  }
  if constexpr (P > 1) multiply_panels<P / 2>(slice, panel);
}

void multiply(const ByteSlice& slice) { multiply_panels<kPanels>(slice, 0); }

constexpr ByteTiles kDotTiles{.method = HWY_TARGET == HWY_SCALAR ? "portable" : "dot",
                              .rows = kRows,
                              .columns = kPanels * kBytePanel,
                              .element_bytes = 1,
                              .neutral_code = kNeutralCode,
                              .pack_row = pack_row,
                              .multiply = multiply};

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ByteTiles dot_tiles(Isa isa) { return OARLOCK_FOR_ISA(isa, kDotTiles); }

}  // namespace oarlock::cpu
#endif
