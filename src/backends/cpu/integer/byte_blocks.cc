// Highway 1.0.3 has no 8-bit dot products, so these loops use intrinsics. None uses AVX2's
// vpmaddubsw, whose sums saturate.
#include "backends/cpu/integer/byte_blocks.h"

#include <algorithm>
#include <cstring>

#include "program/primitives/math.h"
#include "program/primitives/quantized.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace oarlock::cpu {
namespace {

using prim::kByteGroup;
using prim::kPanelWidth;

// A Tile multiplies exactly R rows by P panels, of which the last may be stored only in part.
template <class Tile, int P, int R = Tile::kRows>
void multiply_rows(ByteBlock block) {
  for (; block.rows >= R; block.rows -= R) {
    Tile::template multiply<R, P>(block);
    block.a += R * block.depth;
    block.y += R * block.y_stride;
  }
  if constexpr (R > 1) {
    if (block.rows > 0) multiply_rows<Tile, P, R - 1>(block);
  }
}

template <class Tile, int P = Tile::kPanels>
void multiply_block(const ByteBlock& whole) {
  ByteBlock block = whole;
  for (; block.columns > (P - 1) * kPanelWidth; block.columns -= P * kPanelWidth) {
    multiply_rows<Tile, P>(block);
    if (block.columns <= P * kPanelWidth) return;
    block.b += P * kPanelWidth * block.depth;
    block.y += P * kPanelWidth;
  }
  if constexpr (P > 1) multiply_block<Tile, P / 2>(block);
}

void store_row(const ByteBlock& block, int row, const void* sums) {
  std::memcpy(block.y + row * block.y_stride, sums,
              std::min(block.columns, kPanelWidth) * sizeof(int32_t));
}

// Its fixed trip counts let a compiler vectorise it.
struct PortableTile {
  static constexpr int kRows = 1;
  static constexpr int kPanels = 1;

  template <int R, int P>
  static void multiply(const ByteBlock& block) {
    uint32_t sums[kPanelWidth] = {};
    for (int64_t k = 0; k < block.depth; k += kByteGroup) {
      const uint8_t* a = block.a + k;
      const int8_t* panel = block.b + k * kPanelWidth;
      for (int64_t n = 0; n < kPanelWidth; ++n) {
        const int8_t* b = panel + n * kByteGroup;
        sums[n] += a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
      }
    }
    store_row(block, 0, sums);
  }
};

#if defined(__x86_64__)

int32_t group_at(const uint8_t* bytes) {
  int32_t group = 0;
  std::memcpy(&group, bytes, sizeof(group));
  return group;
}

// Widens the even and the odd bytes to 16 bits, whose products add up exactly.
struct Avx2Tile {
  static constexpr int kRows = 4;
  static constexpr int kPanels = 1;

  template <int R, int P>
  [[gnu::target("avx2")]] static void multiply(const ByteBlock& block) {
    __m256i sums[R][2] = {};
    for (int64_t k = 0; k < block.depth; k += kByteGroup) {
      const auto* panel = reinterpret_cast<const __m256i*>(block.b + k * kPanelWidth);
      __m256i even[2];
      __m256i odd[2];
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const __m256i b = _mm256_loadu_si256(panel + half);
        even[half] = _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8);
        odd[half] = _mm256_srai_epi16(b, 8);
      }
#pragma GCC unroll 4
      for (int row = 0; row < R; ++row) {
        const __m256i a = _mm256_set1_epi32(group_at(block.a + row * block.depth + k));
        const __m256i a_even = _mm256_and_si256(a, _mm256_set1_epi16(0xff));
        const __m256i a_odd = _mm256_srli_epi16(a, 8);
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half) {
          const __m256i four = _mm256_add_epi32(_mm256_madd_epi16(a_even, even[half]),
                                                _mm256_madd_epi16(a_odd, odd[half]));
          sums[row][half] = _mm256_add_epi32(sums[row][half], four);
        }
      }
    }
#pragma GCC unroll 4
    for (int row = 0; row < R; ++row) {
      const __m256i both[] = {sums[row][0], sums[row][1]};
      store_row(block, row, both);
    }
  }
};

struct VnniTile {
  static constexpr int kRows = 6;
  static constexpr int kPanels = 4;

  template <int R, int P>
  [[gnu::target("avx512f,avx512vnni")]] static void multiply(const ByteBlock& block) {
    const int64_t depth = block.depth;
    __m512i sums[R * P];
#pragma GCC unroll 24
    for (int i = 0; i < R * P; ++i) sums[i] = _mm512_setzero_si512();
    for (int64_t k = 0; k < depth; k += kByteGroup) {
      __m512i b[P];
#pragma GCC unroll 4
      for (int p = 0; p < P; ++p)
        b[p] = _mm512_loadu_si512(block.b + (p * depth + k) * kPanelWidth);
#pragma GCC unroll 6
      for (int row = 0; row < R; ++row) {
        const __m512i a = _mm512_set1_epi32(group_at(block.a + row * depth + k));
#pragma GCC unroll 4
        for (int p = 0; p < P; ++p) {
          // With the intrinsic, g++ 12 moves every sum through another register or the stack.
          asm("vpdpbusd %2, %1, %0" : "+v"(sums[row * P + p]) : "v"(a), "v"(b[p]));
        }
      }
    }
    const int64_t last_columns = std::min(block.columns - (P - 1) * kPanelWidth, kPanelWidth);
    const auto last = static_cast<__mmask16>((1U << last_columns) - 1);
    int32_t* const y = block.y;
    const int64_t y_stride = block.y_stride;
#pragma GCC unroll 24
    for (int i = 0; i < R * P; ++i) {
      _mm512_mask_storeu_epi32(y + i / P * y_stride + i % P * kPanelWidth,
                               i % P == P - 1 ? last : 0xffff, sums[i]);
    }
  }
};

#endif

}  // namespace

ByteBlockLoop byte_block_loop([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512 && __builtin_cpu_supports("avx512vnni")) {
    return {"byte_matmul.vnni", multiply_block<VnniTile>, 250};
  }
  if (isa != Isa::kBaseline) return {"byte_matmul.avx2", multiply_block<Avx2Tile>, 50};
#endif
  return {"byte_matmul", multiply_block<PortableTile>, 8};
}

}  // namespace oarlock::cpu
