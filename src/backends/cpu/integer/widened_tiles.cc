// Without an instruction for bytes, both operands are widened to 16 bits: AVX2's vpmaddubsw would
// be no quicker on AMD's processors, and its sums saturate. The wider operands have room for sums
// of four, so one level of Strassen's algorithm, which is exact on integers, saves an eighth.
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

// Each lane gains the products of a pair of words with a pair of words.
class PairSums {
 public:
  // No constructor: the loop that ran it over an array would keep that out of registers.
#if HWY_TARGET == HWY_NEON
  HWY_INLINE void Clear() { low_ = high_ = vdupq_n_s32(0); }

  HWY_INLINE void Add(Words a, Words b) {
    low_ = vmlal_s16(low_, vget_low_s16(a.raw), vget_low_s16(b.raw));
    high_ = vmlal_high_s16(high_, a.raw, b.raw);
  }
  HWY_INLINE Int32s Total() const { return Int32s(vpaddq_s32(low_, high_)); }

 private:
  int32x4_t low_;
  int32x4_t high_;
#else
  HWY_INLINE void Clear() { sums_ = hn::Zero(kInts); }

  // In assembly, or GCC computes all the products first and spills them.
  HWY_INLINE void Add(Words a, Words b) {
    decltype(a.raw) products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sums_.raw), "=&v"(products)
                 : "v"(a.raw), "v"(b.raw));
  }
  HWY_INLINE Int32s Total() const { return sums_; }

 private:
  Int32s sums_;
#endif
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

const int16_t* words_of(const ByteSlice& slice) {
  return reinterpret_cast<const int16_t*>(slice.left);
}

// Winograd's form of the algorithm, on the halves of the rows, of the depth, and of two panels.
// With A and B cut into quarters, it multiplies
//   A11 B11, A12 B21, S4 B22, A22 T4, S1 T1, S2 T2 and S3 T3, where
//   S1 = A21 + A22, S2 = S1 - A11, S3 = A11 - A21, S4 = A12 - S2,
//   T1 = B12 - B11, T2 = B22 - T1, T3 = B22 - B12, T4 = T2 - B21.
class Strassen {
 public:
  static constexpr int kProducts = 7;

  // Below these sizes the sums cost more than the product that they save.
  static bool pays(int64_t rows, int64_t groups) { return rows >= 32 && groups >= 32; }

  Strassen(int64_t rows, int64_t groups)
      : rows_(ceil_div(rows, 2)),
        groups_(ceil_div(groups, 2)),
        stride_(round_up(4 * groups_, 32)) {}

  size_t scratch_bytes() const { return products_offset() + kProducts * rows_ * kBytePanel * 4; }

  void sum_left(const ByteSlice& slice) const {
    const int64_t stride = slice.row_bytes / 2;
    const int64_t depth = 4 * groups_;
    const int64_t quarter = rows_ * stride_;
    for (int64_t row = 0; row < rows_; ++row) {
      const int16_t* upper = words_of(slice) + row * stride;
      const int16_t* lower = upper + rows_ * stride;
      int16_t* to = left_sums(slice) + row * stride_;
      for (int64_t k = 0; k < depth; k += kWordLanes) {
        const Words a11 = hn::LoadU(kWords, upper + k);
        const Words a21 = hn::LoadU(kWords, lower + k);
        const Words s1 = hn::Add(a21, hn::LoadU(kWords, lower + depth + k));
        const Words s2 = hn::Sub(s1, a11);
        const Words s4 = hn::Sub(hn::LoadU(kWords, upper + depth + k), s2);
        const Words sums[] = {s1, s2, hn::Sub(a11, a21), s4};
        OARLOCK_EACH(i, 4) hn::StoreU(sums[i], kWords, to + i * quarter + k);
      }
    }
  }

  // This panel and the next.
  void multiply(const ByteSlice& slice, int64_t panel) const {
    sum_right(slice, panel);
    const int64_t stride = slice.row_bytes / 2;
    const int64_t depth = 4 * groups_;
    const auto sum = [&](int64_t number) {
      return left_sums(slice) + (number - 1) * rows_ * stride_;
    };
    const int16_t* a11 = words_of(slice);
    const std::pair<const int16_t*, int64_t> lefts[kProducts] = {
        {a11, stride},     {a11 + depth, stride},
        {sum(4), stride_}, {a11 + rows_ * stride + depth, stride},
        {sum(1), stride_}, {sum(2), stride_},
        {sum(3), stride_}};
    Lookahead ahead(slice, panel + 2, 2, kProducts * ceil_div(rows_, kRows));
    for (int i = 0; i < kProducts; ++i) {
      const WordProduct product{.left = lefts[i].first,
                                .left_stride = lefts[i].second,
                                .rows = rows_,
                                .depth = depth,
                                .panel = right_sums(slice) + i * groups_ * kGroupWords,
                                .sums = products(slice) + i * rows_ * kBytePanel,
                                .sums_stride = kBytePanel};
      multiply_rows<kRows>(product, 0, product.panel, ahead);
    }
    sum_products(slice, panel);
  }

 private:
  // The scratch starts with the right side, where a plain product widens its panel too.
  int64_t left_offset() const { return kProducts * groups_ * kGroupWords * 2; }
  int64_t products_offset() const { return left_offset() + 4 * rows_ * stride_ * 2; }
  static int16_t* right_sums(const ByteSlice& slice) {
    return reinterpret_cast<int16_t*>(slice.scratch);
  }
  int16_t* left_sums(const ByteSlice& slice) const {
    return reinterpret_cast<int16_t*>(slice.scratch + left_offset());
  }
  int32_t* products(const ByteSlice& slice) const {
    return reinterpret_cast<int32_t*>(slice.scratch + products_offset());
  }

  void sum_right(const ByteSlice& slice, int64_t panel) const {
    const int64_t groups = groups_;
    const int64_t last_group = slice.groups - 1;
    const int64_t next_panel = slice.panel_stride;
    const int8_t* first = slice.right + panel * next_panel;
    int16_t* to = right_sums(slice);
    for (int64_t group = 0; group < groups; ++group, to += kGroupWords) {
      const int8_t* upper = first + group * kGroupBytes;
      // If the groups are odd, any will do after the last: the left side is zero there.
      const int8_t* lower = first + HWY_MIN(groups + group, last_group) * kGroupBytes;
      OARLOCK_EACH(pair, 2) OARLOCK_EACH(v, kPanelVectors) {
        const Words b11 = LoadPair(upper, pair, v);
        const Words b12 = LoadPair(upper + next_panel, pair, v);
        const Words b21 = LoadPair(lower, pair, v);
        const Words b22 = LoadPair(lower + next_panel, pair, v);
        const Words t1 = hn::Sub(b12, b11);
        const Words t2 = hn::Sub(b22, t1);
        const Words sums[kProducts] = {b11, b21, b22, hn::Sub(t2, b21), t1, t2, hn::Sub(b22, b12)};
        OARLOCK_EACH(i, kProducts) {
          hn::StoreU(sums[i], kWords,
                     to + i * groups * kGroupWords + pair * kPairWords + v * kWordLanes);
        }
      }
    }
  }

  void sum_products(const ByteSlice& slice, int64_t panel) const {
    const int64_t rows = rows_;
    const bool accumulate = slice.accumulate;
    const int32_t* from = products(slice);
    int32_t* upper = slice.sums + panel * kBytePanel;
    for (int64_t row = 0; row < rows; ++row, from += kBytePanel, upper += kStripColumns) {
      int32_t* lower = upper + rows * kStripColumns;
      OARLOCK_EACH(v, kPanelVectors) {
        const int64_t at = v * kLanes;
        Int32s p[kProducts];
        OARLOCK_EACH(i, kProducts) p[i] = hn::LoadU(kInts, from + i * rows * kBytePanel + at);
        const Int32s shared = hn::Add(p[0], p[5]);
        const Int32s below = hn::Add(shared, p[6]);
        StoreSums(hn::Add(p[0], p[1]), upper + at, accumulate);
        StoreSums(hn::Add(shared, hn::Add(p[4], p[2])), upper + kBytePanel + at, accumulate);
        StoreSums(hn::Sub(below, p[3]), lower + at, accumulate);
        StoreSums(hn::Add(below, p[4]), lower + kBytePanel + at, accumulate);
      }
    }
  }

  // Of a quarter.
  int64_t rows_;
  int64_t groups_;
  int64_t stride_;
};

void multiply_panel(const ByteSlice& slice, int64_t panel) {
  const int8_t* bytes = slice.right + panel * slice.panel_stride;
  auto* widened = reinterpret_cast<int16_t*>(slice.scratch);
  const WordProduct product{.left = words_of(slice),
                            .left_stride = slice.row_bytes / 2,
                            .rows = slice.rows,
                            .depth = 4 * slice.groups,
                            .panel = widened,
                            .sums = slice.sums + panel * kBytePanel,
                            .sums_stride = kStripColumns,
                            .accumulate = slice.accumulate};
  Lookahead ahead(slice, panel + 1, 1, ceil_div(slice.rows, kRows));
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
  if (Strassen::pays(rows, groups)) return Strassen(rows, groups).scratch_bytes();
  return rows <= kFewByteRows ? 0 : groups * kGroupWords * sizeof(int16_t);
}

void begin(const ByteSlice& slice) {
  if (Strassen::pays(slice.rows, slice.groups) && slice.panels > 1)
    Strassen(slice.rows, slice.groups).sum_left(slice);
}

void multiply(const ByteSlice& slice) {
  int64_t panel = 0;
  if (Strassen::pays(slice.rows, slice.groups)) {
    const Strassen strassen(slice.rows, slice.groups);
    for (; panel + 2 <= slice.panels; panel += 2) strassen.multiply(slice, panel);
  }
  for (; panel < slice.panels; ++panel) multiply_panel(slice, panel);
}

constexpr ByteTiles kWidenedTiles{.method = "widened",
                                  .rows = kRows,
                                  .columns = 2 * kBytePanel,
                                  .element_bytes = sizeof(int16_t),
                                  .neutral_code = -1,
                                  .scratch_bytes = scratch_bytes,
                                  .begin = begin,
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
