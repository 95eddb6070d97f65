// Without an instruction for bytes, both operands are widened to 16 bits: the sums of AVX2's
// vpmaddubsw would saturate.
#include <algorithm>

#include "backends/cpu/integer/byte_tiles.h"
#include "backends/cpu/simd/targets.h"
#include "base/math.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/widened_tiles.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/word_pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

constexpr ByteTiles kWidenedTiles;
constexpr WordLoop kWordLoop = nullptr;

#else

constexpr int64_t kGroupWords = 2 * kPairWords;
constexpr int kRows = HWY_TARGET == HWY_AVX3 ? 8 : HWY_TARGET == HWY_AVX2 ? 6 : 3;

// Fetches the next panel into the second-level cache, a share before each tile.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const ByteSlice& slice, int64_t panel, int64_t tiles)
      : line_(panel_ahead(slice, panel)),
        end_(line_ + slice.groups * kGroupBytes),
        // A lone tile is a plain stream, which the processor follows better by itself.
        share_(tiles > 1 ? ceil_div(slice.groups, tiles) * kGroupBytes : 0) {}

  HWY_INLINE void fetch() {
    for (const uintptr_t end = HWY_MIN(line_ + share_, end_); line_ < end; line_ += kGroupBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(line_), 0, 2);
  }

 private:
  uintptr_t line_ = 0;
  uintptr_t end_ = 0;
  int64_t share_ = 0;
};

// `right` is a widened panel, or one of bytes. Either way a group is kGroupWords elements.
template <int R, class Weight>
HWY_INLINE void multiply_tile(const WordProduct& product, int64_t row, const Weight* right) {
  const int64_t left_stride = product.left_stride;
  const int16_t* left = product.left + row * left_stride;
  PairSums sums[R][kPanelVectors];
  OARLOCK_EACH(r, R) OARLOCK_EACH(v, kPanelVectors) sums[r][v].Clear();
  for (const int16_t* end = left + product.depth; left != end; left += 4, right += kGroupWords) {
    OARLOCK_EACH(pair, 2) {
      Words b[kPanelVectors];
      OARLOCK_EACH(v, kPanelVectors) b[v] = LoadPair(right, pair, v);
      OARLOCK_EACH(r, R) {
        const Words a = hn::BitCast(kWords, SplatWord(left + r * left_stride + 2 * pair));
        OARLOCK_EACH(v, kPanelVectors) sums[r][v].Add(a, b[v]);
      }
    }
  }
  const int64_t stride = product.sums_stride;
  const bool accumulate = product.accumulate;
  int32_t* target = product.sums + row * stride;
  OARLOCK_EACH(r, R) OARLOCK_EACH(v, kPanelVectors) {
    StoreSums(sums[r][v].Total(), target + r * stride + v * kLanes, accumulate);
  }
}

template <int R, class Weight>
HWY_NOINLINE void multiply_rows(const WordProduct& product, int64_t row, const Weight* right,
                                Lookahead& ahead) {
  for (; row + R <= product.rows; row += R) {
    ahead.fetch();
    multiply_tile<R>(product, row, right);
  }
  if constexpr (R > 1) {
    if (row < product.rows) multiply_rows<R - 1>(product, row, right, ahead);
  }
}

void multiply_words(const WordProduct& product) {
  Lookahead nothing;
  multiply_rows<kRows>(product, 0, product.panel, nothing);
}

void multiply_panel(const ByteSlice& slice, int64_t panel) {
  const int8_t* bytes = slice.right + panel * slice.panel_stride;
  auto* widened = reinterpret_cast<int16_t*>(slice.scratch);
  const WordProduct product{.left = reinterpret_cast<const int16_t*>(slice.left),
                            .left_stride = slice.row_bytes / 2,
                            .rows = slice.rows,
                            .depth = 4 * slice.groups,
                            .panel = widened,
                            .sums = slice.sums + panel * kBytePanel,
                            .sums_stride = kStripColumns,
                            .accumulate = slice.accumulate};
  Lookahead ahead(slice, panel + 1, ceil_div(slice.rows, kRows));
  if (slice.rows <= kFewByteRows)
    return multiply_rows<HWY_MIN(kRows, int{kFewByteRows})>(product, 0, bytes, ahead);
  for (int64_t left = slice.groups; left > 0;
       --left, bytes += kGroupBytes, widened += kGroupWords) {
    OARLOCK_EACH(pair, 2) OARLOCK_EACH(v, kPanelVectors) {
      hn::StoreU(LoadPair(bytes, pair, v), kWords, widened + pair * kPairWords + v * kWordLanes);
    }
  }
  multiply_rows<kRows>(product, 0, product.panel, ahead);
}

size_t scratch_bytes(int64_t rows, int64_t groups) {
  return rows <= kFewByteRows ? 0 : groups * kGroupWords * sizeof(int16_t);
}

void multiply(const ByteSlice& slice) {
  for (int64_t panel = 0; panel < slice.panels; ++panel) multiply_panel(slice, panel);
}

constexpr ByteTiles kWidenedTiles{.method = "widened",
                                  .rows = kRows,
                                  .columns = kBytePanel,
                                  .element_bytes = sizeof(int16_t),
                                  .neutral_code = -1,
                                  .scratch_bytes = scratch_bytes,
                                  .multiply = multiply};
constexpr WordLoop kWordLoop = multiply_words;

#endif

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

ByteTiles widened_tiles(Isa isa) { return OARLOCK_FOR_ISA(isa, kWidenedTiles); }
WordLoop word_loop(Isa isa) { return OARLOCK_FOR_ISA(isa, kWordLoop); }

}  // namespace oarlock::cpu
#endif
