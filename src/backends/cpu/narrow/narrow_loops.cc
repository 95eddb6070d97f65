// A tile is a few rows by a few panels, which lie `gap` bytes apart: a core draws much more from
// memory through several long streams than through one. Each kind of tile has `kMostRows`, and a
// `multiply` that adds the whole depth to its sums.
#include "backends/cpu/narrow/narrow_loops.h"

#include "backends/cpu/integer/byte_dot.h"
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/narrow/narrow_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/narrow/records-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {
namespace {

template <int kRows>
using Sums = Floats[kRows][kPanelVectors];

constexpr int kFewRows = kLanes == 1 ? 1 : 4;
// As many as leave their sums in registers. On Ice Lake, eight draw a tenth more than four.
constexpr int kMostStreams = kLanes == 16 ? 8 : 4;

// With too few sums, each multiply-add waits for the last. Then rows of the weights take turns
// among this many sets of them.
constexpr int sets_for(int rows) { return std::clamp(8 / (rows * kPanelVectors), 1, 4); }

template <int kSets, int kRows>
HWY_INLINE Floats total_of(const Sums<kRows> (&sets)[kSets], int r, int v) {
  Floats total = sets[0][r][v];
  OARLOCK_UNROLLED for (int i = 1; i < kSets; ++i) total = hn::Add(total, sets[i][r][v]);
  return total;
}

HWY_INLINE Floats splat_element(const ArrangedRows& a, int row, int64_t k) {
  return Splat(reinterpret_cast<const float*>(a.elements + row * a.row_bytes)[k]);
}

template <DType kType>
struct HalfTile {
  static constexpr int kMostRows = kFewRows;

  template <int kRows>
  static HWY_INLINE void add_row(Sums<kRows>& sums, const ArrangedRows& a, int64_t k,
                                 const std::byte* weights) {
    OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      const Floats weight = load_panel_row<kType>(weights, v);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        add_product(sums[r][v], weight, splat_element(a, r, k));
      }
    }
  }

  template <int kStreams, int kRows>
  static HWY_INLINE void multiply(Sums<kRows> (&sums)[kStreams], const ArrangedRows& a,
                                  const NarrowPanels& b, int64_t gap) {
    constexpr int64_t kRowBytes = kPanel * sizeof(uint16_t);
    for (int64_t k = 0; k < b.blocks; ++k) {
      OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) {
        const std::byte* weights = b.data + s * gap + k * kRowBytes;
        fetch_ahead(weights);
        add_row(sums[s], a, k, weights);
      }
    }
  }
};

// The kinds of span. Each `multiply` gives the sums of a's elements times the codes.

template <int kBits, int kSpan>
struct FloatSpan {
  static constexpr int kMostRows = kFewRows;
  static constexpr bool kRounds = false;
  // What it takes off each code. Large codes would otherwise leave much to cancel.
  static constexpr float kOffset = kBits == 8 ? 128 : 0;

  // Nibbles are left as arrange_floats() expects them.
  static HWY_INLINE Floats codes(Int32s words, int i) {
    if constexpr (kBits == 8) {
      const Int32s flipped = hn::Xor(words, hn::Set(kInts, static_cast<int32_t>(0x80808080)));
      return hn::ConvertTo(kFloats, hn::ShiftRight<24>(hn::ShiftLeftSame(flipped, 24 - 8 * i)));
    } else {
      const Int32s half = i < 4 ? words : hn::ShiftRight<16>(words);
      return hn::ConvertTo(kFloats, masked(half, 0xF << i % 4 * 4));
    }
  }

  template <int kRows>
  static HWY_INLINE void multiply(Sums<kRows>& sums, const ArrangedRows& a, int64_t k,
                                  const std::byte* line) {
    constexpr int kWordCodes = 32 / kBits;
    constexpr int kSets = std::min(sets_for(kRows), kPanelVectors == 1 ? 4 : 2);
    Sums<kRows> sets[kSets];
    OARLOCK_UNROLLED for (int i = 0; i < kSets; ++i) clear_tile(sets[i]);
#pragma GCC unroll 1
    for (const int64_t end = k + kSpan; k < end; k += kWordCodes, line += kLineBytes) {
      fetch_ahead(line);
      Int32s words[kPanelVectors];
      OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        words[v] = LoadWords(line + v * kVectorBytes);
      }
      OARLOCK_UNROLLED for (int i = 0; i < kWordCodes; ++i) {
        OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
          const Floats code = codes(words[v], i);
          OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
            add_product(sets[i % kSets][r][v], code, splat_element(a, r, k + i));
          }
        }
      }
    }
    OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
      OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = total_of(sets, r, v);
    }
  }
};

template <int kBits, int kSpan, bool kNative>
struct RoundedSpan {
  // A byte is otherwise multiplied as its two nibbles, each with sums of its own.
  static constexpr bool kTakesBytes = kBits == 8 && kNative;
  static constexpr int kParts = kBits == 8 && !kNative ? 2 : 1;
  static constexpr int kMostRows = kLanes == 1 ? 1 : (kLanes == 16 ? 8 : 4) / kParts;
  static constexpr bool kRounds = true;
  static constexpr float kOffset = kTakesBytes && kByteDotIsSigned ? 128 : 0;
  static_assert(kSpan / 4 <= kMostNibbleDots);

  template <int kRows>
  static HWY_INLINE void multiply(Sums<kRows>& sums, const ArrangedRows& a, int64_t k,
                                  const std::byte* line) {
    constexpr int kWordCodes = 32 / kBits;
    Int32s parts[kParts][kRows][kPanelVectors];
    OARLOCK_UNROLLED for (int word = 0; word < kSpan / kWordCodes; ++word, line += kLineBytes) {
      fetch_ahead(line);
      OARLOCK_UNROLLED for (int high = 0; high < (kTakesBytes ? 1 : 2); ++high) {
        Int32s codes[kPanelVectors];
        OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
          const Int32s words = LoadWords(line + v * kVectorBytes);
          codes[v] = !kTakesBytes ? masked(high ? hn::ShiftRight<4>(words) : words, 0x0F0F0F0F)
                     : kOffset == 0
                         ? words
                         : hn::Xor(words, hn::Set(kInts, static_cast<int32_t>(0x80808080)));
        }
        const int first = word * kWordCodes + (kBits == 4 ? 4 * high : 0);
        OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
          const Int32s bytes = SplatWord(a.elements + r * a.row_bytes + k + first);
          OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
            add_nibble_dot<kNative>(parts[high % kParts][r][v], codes[v], bytes, first == 0);
          }
        }
      }
    }
    OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
      OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        Int32s total = total_of_nibble_dots<kNative>(parts[0][r][v]);
        if constexpr (kParts == 2)
          total = hn::Add(total, hn::ShiftLeft<4>(total_of_nibble_dots<kNative>(parts[1][r][v])));
        sums[r][v] = hn::ConvertTo(kFloats, total);
      }
    }
  }
};

template <int kBits, int kSpan, class Span>
struct CodeTile {
  static constexpr int kMostRows = Span::kMostRows;

  template <int kRows>
  static HWY_INLINE void add_span(Sums<kRows>& sums, const ArrangedRows& a, const NarrowPanels& b,
                                  int64_t k, const std::byte* record, const std::byte* line) {
    fetch_ahead(record);
    Sums<kRows> products;
    Span::multiply(products, a, k, line);
    OARLOCK_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      const Floats scales = scales_of(b, record, v);
      Floats zeros = zero_points_of<kBits>(b, record, v);
      if constexpr (Span::kOffset != 0) zeros = hn::Sub(zeros, Splat(Span::kOffset));
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        const SpanSummary& own = a.spans[r * a.row_spans + static_cast<size_t>(k) / kSpan];
        const Floats centered = hn::NegMulAdd(zeros, Splat(own.sum), products[r][v]);
        const Floats scale = Span::kRounds ? hn::Mul(scales, Splat(own.scale)) : scales;
        sums[r][v] = hn::MulAdd(centered, scale, sums[r][v]);
      }
    }
  }

  template <int kStreams, int kRows>
  static HWY_INLINE void multiply(Sums<kRows> (&sums)[kStreams], const ArrangedRows& a,
                                  const NarrowPanels& b, int64_t gap) {
    const std::byte* record = b.data;
    const std::byte* line = record + b.codes_offset;
    const int64_t depth = b.blocks * b.block;
    for (int64_t k = 0; k < depth; k += kSpan) {
#pragma GCC unroll 1
      for (int s = 0; s < kStreams; ++s)
        add_span(sums[s], a, b, k, record + s * gap, line + s * gap);
      line += kSpan * kBits / 32 * kLineBytes;
      if (line == record + b.record_bytes) {
        record = line;
        line += b.codes_offset;
      }
    }
  }
};

// The columns are dealt out among the streams in whole panels, and what is left over goes to fewer.
template <class Tile, int kRows, int kStreams>
HWY_NOINLINE void multiply_rows(const ArrangedRows& a, const NarrowPanels& b, const Target& c,
                                int64_t columns) {
  const int64_t share = ceil_div(columns, kPanel) / kStreams * kPanel;
  for (int64_t first = 0; first < share; first += kPanel) {
    Sums<kRows> sums[kStreams];
    OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) clear_tile(sums[s]);
    Tile::multiply(sums, a, b.from(first), share / kPanel * b.panel_bytes());
    OARLOCK_UNROLLED for (int s = 0; s < kStreams; ++s) {
      const int64_t column = first + s * share;
      if (column + kPanel <= columns) {
        store_tile(sums[s], c, 0, column);
        continue;
      }
      HWY_ALIGN float spilled[kRows * kPanel];
      store_tile(sums[s], Target{spilled, kPanel}, 0, 0);
      store_block({spilled, kPanel}, c.from(0, column), kRows, columns - column);
    }
  }
  if constexpr (kStreams > 1) {
    if (const int64_t done = kStreams * share; done < columns)
      multiply_rows<Tile, kRows, kStreams / 2>(a, b.from(done), c.from(0, done), columns - done);
  }
}

template <class Tile, int kRows = Tile::kMostRows>
void multiply_panel(const ArrangedRows& a, const NarrowPanels& b, const Target& c, int64_t rows,
                    int64_t columns) {
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows)
    multiply_rows<Tile, kRows, 1>(a.from(row), b, c.from(row, 0), columns);
  if constexpr (kRows > 1) {
    if (row < rows)
      multiply_panel<Tile, kRows / 2>(a.from(row), b, c.from(row, 0), rows - row, columns);
  }
}

template <class Tile>
void multiply_panels(const ArrangedRows& a, const NarrowPanels& b, const Target& c, int64_t rows,
                     int64_t columns) {
  if constexpr (kLanes > 1) {
    if (rows == 1) return multiply_rows<Tile, 1, kMostStreams>(a, b, c, columns);
    if (rows == 2) return multiply_rows<Tile, 2, kMostStreams / 2>(a, b, c, columns);
  }
  for (int64_t column = 0; column < columns; column += kPanel) {
    multiply_panel<Tile>(a, b.from(column), c.from(0, column), rows,
                         std::min(kPanel, columns - column));
  }
}

template <int kBits, int kSpan>
NarrowLoops loops_for_codes(bool rounds, bool is_native) {
  if (!rounds) {
    return {arrange_floats<kBits>, multiply_panels<CodeTile<kBits, kSpan, FloatSpan<kBits, kSpan>>>,
            widen_codes<kBits>};
  }
  using Native = CodeTile<kBits, kSpan, RoundedSpan<kBits, kSpan, kMayHaveByteDot>>;
  using Plain = CodeTile<kBits, kSpan, RoundedSpan<kBits, kSpan, false>>;
  return {arrange_rounded<kBits>, is_native ? multiply_panels<Native> : multiply_panels<Plain>,
          widen_codes<kBits>};
}

template <DType kType>
NarrowLoops loops_for_halves() {
  return {nullptr, multiply_panels<HalfTile<kType>>, widen_halves<kType>};
}

NarrowLoops choose_loops(const prim::NarrowFormat& format, bool rounds, bool is_native) {
  if (format.element == DType::kFloat16) return loops_for_halves<DType::kFloat16>();
  if (format.element == DType::kBFloat16) return loops_for_halves<DType::kBFloat16>();
  const bool is_long = span_for(format.block) == 32;
  return (format.bits() == 4 ? (is_long ? loops_for_codes<4, 32> : loops_for_codes<4, 16>)
          : is_long          ? loops_for_codes<8, 32>
                             : loops_for_codes<8, 16>)(rounds, is_native);
}

}  // namespace
}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::gemm {

NarrowLoops narrow_loops(const prim::NarrowFormat& format, bool rounds, Isa isa) {
  const auto choose = OARLOCK_FOR_ISA(isa, choose_loops);
  return choose(format, rounds, has_byte_dot(isa));
}

}  // namespace oarlock::cpu::gemm
#endif
