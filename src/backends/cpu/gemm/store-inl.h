// Moves sums from registers to a Target. Compiled once for each Highway target.
#if defined(OARLOCK_GEMM_STORE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_GEMM_STORE_INL_H
#undef OARLOCK_GEMM_STORE_INL_H
#else
#define OARLOCK_GEMM_STORE_INL_H
#endif

#include "backends/cpu/gemm/operands.h"
#include "backends/cpu/simd/vector-inl.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define OARLOCK_UNROLLED _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::gemm::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

// sum += a * b, in sum's own register. Left to itself GCC also picks the forms that overwrite a
// factor, and then copies and spills sums to get them back in place.
HWY_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// With kPartial, a row is one vector, of which `count` lanes exist.
template <bool kPartial, int kRows, int kVectors>
HWY_INLINE void add_tile(Floats (&sums)[kRows][kVectors], const float* source, int64_t row_stride,
                         int64_t count) {
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r, source += row_stride) {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::Add(sums[r][v],
                           kPartial ? LoadFirst(source, count) : LoadFloats(source + v * kLanes));
    }
  }
}

// Stores the sums at (row, column) of c, in every `row_step`-th row. kPartial and `count` are as
// for add_tile().
template <bool kPartial = false, int kRows, int kVectors>
HWY_INLINE void store_tile(Floats (&sums)[kRows][kVectors], const Target& c, int64_t row,
                           int64_t column, int64_t count = kLanes, int64_t row_step = 1) {
  const int64_t row_stride = c.row_stride * row_step;
  float* target = c.data + row * c.row_stride + column;
  if (c.accumulate) add_tile<kPartial>(sums, target, row_stride, count);
  if (const Finish* finish = c.finish) {
    row += c.row;
    column += c.column;
    if (const Matrix& addend = finish->addends[0]; addend.data) {
      add_tile<kPartial>(sums, addend.data + row * addend.row_stride + column,
                         addend.row_stride * row_step, count);
    }
    if (finish->has_scale) {
      const Floats scale = Splat(finish->scale);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Mul(sums[r][v], scale);
      }
    }
    if (const Matrix& addend = finish->addends[1]; addend.data) {
      add_tile<kPartial>(sums, addend.data + row * addend.row_stride + column,
                         addend.row_stride * row_step, count);
    }
    if (finish->has_lower) {
      const Floats lower = Splat(finish->lower);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = AtLeast(sums[r][v], lower);
      }
    }
    if (finish->has_upper) {
      const Floats upper = Splat(finish->upper);
      OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
        OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = AtMost(sums[r][v], upper);
      }
    }
  }
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r, target += row_stride) {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) {
      if constexpr (kPartial) {
        StoreFirst(sums[r][v], target, count);
      } else {
        StoreFloats(sums[r][v], target + v * kLanes);
      }
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void clear_tile(Floats (&sums)[kRows][kVectors]) {
  OARLOCK_UNROLLED for (int r = 0; r < kRows; ++r) {
    OARLOCK_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(kFloats);
  }
}

}  // namespace oarlock::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
