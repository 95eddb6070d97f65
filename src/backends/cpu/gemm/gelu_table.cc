#include "backends/cpu/gemm/gelu_table.h"

#include <array>
#include <cmath>
#include <numbers>

#if defined(__x86_64__)
#include <immintrin.h>

#define OARLOCK_AVX512 __attribute__((target("avx512f,avx512dq")))

namespace oarlock::cpu::gemm {
namespace {

constexpr int kLanes = 16;
constexpr int kPieces = 2 * kLanes;
// One term fewer errs by 2e-8, which in the tail of a negative input is more than rounding does.
constexpr int kTerms = 6;
constexpr int kFractionBits = 2;
constexpr float kWidth = 1.0F / (1 << kFractionBits);

// GELU(x) is x tail(-x) for x < 0, and otherwise x (1 - tail(x)).
using Tail = double (*)(double);
double normal_tail(double a) { return std::erfc(a / std::numbers::sqrt2) / 2; }
double tanh_tail(double a) {
  return 1 / (1 + std::exp(std::sqrt(8 / std::numbers::pi) * (a + 0.044715 * a * a * a)));
}

// Element [n][i] is the coefficient of t^n in tail(i * kWidth + t). The last piece is zero.
using Table = std::array<std::array<float, kPieces>, kTerms>;

// Interpolates at Chebyshev's nodes, by Newton's divided differences.
Table tabulate(Tail tail) {
  Table table{};
  for (int piece = 0; piece < kPieces - 1; ++piece) {
    double nodes[kTerms];
    double terms[kTerms];
    for (int i = 0; i < kTerms; ++i) {
      nodes[i] = std::cos((i + 0.5) * std::numbers::pi / kTerms) * kWidth / 2;
      terms[i] = tail(piece * double{kWidth} + nodes[i]);
    }
    for (int order = 1; order < kTerms; ++order) {
      for (int i = kTerms - 1; i >= order; --i)
        terms[i] = (terms[i] - terms[i - 1]) / (nodes[i] - nodes[i - order]);
    }
    for (int node = kTerms - 2; node >= 0; --node) {
      for (int i = node; i < kTerms - 1; ++i) terms[i] -= nodes[node] * terms[i + 1];
    }
    for (int i = 0; i < kTerms; ++i) table[i][piece] = static_cast<float>(terms[i]);
  }
  return table;
}

OARLOCK_AVX512 inline __m512 gelu(__m512 x, const __m512 (&table)[kTerms][2]) {
  constexpr __mmask16 kAll = 0xFFFF;
  constexpr int kLeastMagnitude = 0b1010;
  const __m512 a =
      _mm512_maskz_range_ps(kAll, x, _mm512_set1_ps((kPieces - 1) * kWidth), kLeastMagnitude);
  // The sum's low bits hold the nearest piece.
  const __m512 rounder = _mm512_set1_ps(0x1.8p23F * kWidth);
  const __m512 rounded = _mm512_add_ps(a, rounder);
  const __m512i piece = _mm512_castps_si512(rounded);
  const __m512 t = _mm512_maskz_reduce_ps(kAll, a, kFractionBits << 4 | _MM_FROUND_CUR_DIRECTION);
  __m512 tail = _mm512_permutex2var_ps(table[kTerms - 1][0], piece, table[kTerms - 1][1]);
#pragma GCC unroll 8
  for (int n = kTerms - 2; n >= 0; --n)
    tail = _mm512_fmadd_ps(tail, t, _mm512_permutex2var_ps(table[n][0], piece, table[n][1]));
  const __mmask16 positive = _mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_GT_OQ);
  return _mm512_mul_ps(x, _mm512_mask_sub_ps(tail, positive, _mm512_set1_ps(1), tail));
}

template <Tail kTail>
OARLOCK_AVX512 void gelu_in_place(float* data, int64_t rows, int64_t columns, int64_t row_stride) {
  static const Table kTable = tabulate(kTail);
  __m512 table[kTerms][2];
#pragma GCC unroll 8
  for (int n = 0; n < kTerms; ++n) {
    table[n][0] = _mm512_loadu_ps(kTable[n].data());
    table[n][1] = _mm512_loadu_ps(kTable[n].data() + kLanes);
  }
  const int64_t whole = columns - columns % kLanes;
  const auto rest = static_cast<__mmask16>((1U << columns % kLanes) - 1);
  for (int64_t row = 0; row < rows; ++row) {
    float* x = data + row * row_stride;
    for (int64_t i = 0; i < whole; i += kLanes)
      _mm512_storeu_ps(x + i, gelu(_mm512_loadu_ps(x + i), table));
    if (rest != 0)
      _mm512_mask_storeu_ps(x + whole, rest, gelu(_mm512_maskz_loadu_ps(rest, x + whole), table));
  }
}

}  // namespace

InPlaceLoop gelu_from_table(const ScalarProgram& program, Isa isa) {
  const auto& code = program.code;
  if (isa != Isa::kAvx512 || code.size() != 2 || code[0].op != ScalarOp::kInput ||
      code[0].immediate != 0)
    return nullptr;
  if (code[1].op == ScalarOp::kGelu) return gelu_in_place<normal_tail>;
  return code[1].op == ScalarOp::kGeluTanh ? gelu_in_place<tanh_tail> : nullptr;
}

}  // namespace oarlock::cpu::gemm
#else
namespace oarlock::cpu::gemm {

InPlaceLoop gelu_from_table(const ScalarProgram& /*program*/, Isa /*isa*/) { return nullptr; }

}  // namespace oarlock::cpu::gemm
#endif
