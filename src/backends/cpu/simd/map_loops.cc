#include "backends/cpu/simd/map_loops.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/map_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/rounding-inl.h"
#include "backends/cpu/simd/expression-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using enum ScalarOp;
using enum DType;

// clang-format off
using A = Operand<0>;
using B = Operand<1>;
using C = Operand<2>;
using D = Operand<3>;
using Low = Constant<3>;
using High = Constant<4>;
using I = Operand<0, kInt32>;
using J = Operand<1, kInt32>;
using P = Operand<0, kBool>;
using Q = Operand<1, kBool>;

template <class X, class Y> using Sum = Binary<kAdd, X, Y>;
template <class X, class Y> using Difference = Binary<kSub, X, Y>;
template <class X, class Y> using Product = Binary<kMul, X, Y>;
template <class X, class Y> using Quotient = Binary<kDiv, X, Y>;
template <class X, class Y> using Less = Binary<kLess, X, Y, kBool>;
template <class X> using Rectified = Binary<kMax, X, Low>;
template <class X> using Clamped = Binary<kMin, Rectified<X>, High>;
template <DType kFrom, DType kTo> using Cast = Unary<kCast, Operand<0, kFrom>, kTo>;
template <DType kFrom> using Dequantized = Product<Difference<Cast<kFrom, kFloat32>, B>, C>;
template <DType kTo> using Quantized = Unary<kSaturatingCast, Sum<Unary<kRound, Quotient<A, B>>, C>, kTo>;
// clang-format on

// QuantizeLinear with one scale and one zero point, as activations have, needs no division.
template <DType kTo>
void quantize_loop(int64_t rows, int64_t columns, const TileOperand* operands, void* output,
                   int64_t output_row_stride) {
  constexpr int32_t kLowest = kTo == kInt8 ? -128 : 0;
  const auto first = [&](int index) {
    float value = 0;
    std::memcpy(&value, operands[index].data, sizeof(value));
    return value;
  };
  const auto is_single = [&](int index) {
    return operands[index].column_stride == 0 && (rows == 1 || operands[index].row_stride == 0);
  };
  const auto is_code = [](float z) {
    return z >= kLowest && z <= kLowest + 255 && z == std::trunc(z);
  };
  if (operands[0].column_stride == 0 || !is_single(1) || !is_single(2) || !is_code(first(2)))
    return expression_loop<Quantized<kTo>>(rows, columns, operands, output, output_row_stride);
  const Quantizer quantizer(first(1), {static_cast<int32_t>(first(2)), kLowest, kLowest + 255});
  const auto* x = static_cast<const float*>(operands[0].data);
  const int64_t stride = operands[0].row_stride;
  for (int64_t row = 0; row < rows; ++row) {
    quantizer.Run(x + row * stride, columns,
                  static_cast<uint8_t*>(output) + row * output_row_stride);
  }
}

// clang-format off
constexpr MapForm kTable[] = {
    kForm<Unary<kNeg, A>>, kForm<Unary<kAbs, A>>, kForm<Unary<kSign, A>>, kForm<Unary<kSqrt, A>>,
    kForm<Unary<kFloor, A>>, kForm<Unary<kCeil, A>>, kForm<Unary<kRound, A>>,
    kForm<Unary<kExp, A>>, kForm<Unary<kLog, A>>, kForm<Unary<kExpm1, A>>, kForm<Unary<kLog1p, A>>,
    kForm<Unary<kSin, A>>, kForm<Unary<kCos, A>>, kForm<Unary<kTanh, A>>, kForm<Unary<kErf, A>>,
    kForm<Unary<kSigmoid, A>>, kForm<Unary<kSoftplus, A>>, kForm<Unary<kSilu, A>>,
    kForm<Unary<kGelu, A>>, kForm<Unary<kGeluTanh, A>>, kForm<Unary<kAtan, A>>,

    kForm<Sum<A, B>>, kForm<Difference<A, B>>, kForm<Product<A, B>>, kForm<Quotient<A, B>>,
    kForm<Binary<kPow, A, B>>, kForm<Binary<kMin, A, B>>, kForm<Binary<kMax, A, B>>,
    kForm<Binary<kEqual, A, B, kBool>>, kForm<Less<A, B>>, kForm<Binary<kLessEqual, A, B, kBool>>,
    kForm<Select<P, B, C>>,

    // Chains of cheap operations, which on their own would wait for loads and stores.
    kForm<Sum<Sum<A, B>, C>>, kForm<Sum<Product<A, B>, C>>, kForm<Product<Sum<A, B>, C>>,
    kForm<Product<Difference<A, B>, C>>, kForm<Product<Product<A, B>, C>>,
    kForm<Sum<Product<A, B>, Product<C, D>>>, kForm<Difference<Product<A, B>, Product<C, D>>>,
    kForm<Sum<Product<Difference<A, B>, C>, D>>, kForm<Sum<Product<Product<A, B>, C>, D>>,
    kForm<Select<Less<A, B>, C, D>>,

    // Activations, alone or after a bias, a residual or a scale.
    kForm<Rectified<A>>, kForm<Rectified<Sum<A, B>>>, kForm<Rectified<Sum<Sum<A, B>, C>>>,
    kForm<Rectified<Sum<Product<A, B>, C>>>,
    kForm<Clamped<A>>, kForm<Clamped<Sum<A, B>>>, kForm<Clamped<Sum<Product<A, B>, C>>>,
    kForm<Select<Less<A, Low>, Product<A, B>, A>>, kForm<Product<A, Clamped<Sum<Product<A, B>, C>>>>,
    kForm<Unary<kGelu, Sum<A, B>>>, kForm<Unary<kGeluTanh, Sum<A, B>>>,
    kForm<Unary<kSilu, Sum<A, B>>>, kForm<Product<Unary<kSilu, A>, B>>,
    kForm<Product<Unary<kSigmoid, A>, B>>, kForm<Unary<kSin, Product<A, B>>>,

    kForm<Sum<I, J>>, kForm<Difference<I, J>>, kForm<Product<I, J>>,
    kForm<Binary<kMin, I, J>>, kForm<Binary<kMax, I, J>>,
    kForm<Binary<kEqual, I, J, kBool>>, kForm<Less<I, J>>, kForm<Select<P, J, Operand<2, kInt32>>>,
    kForm<Unary<kNot, P>>, kForm<Binary<kAnd, P, Q>>, kForm<Binary<kOr, P, Q>>,
    kForm<Binary<kXor, P, Q>>,

#if HWY_TARGET != HWY_SCALAR
    kForm<Cast<kFloat16, kFloat32>>, kForm<Cast<kFloat32, kFloat16>>,
#endif
    kForm<Cast<kBFloat16, kFloat32>>, kForm<Cast<kFloat32, kBFloat16>>,
    kForm<Cast<kBool, kFloat32>>, kForm<Cast<kFloat32, kBool>>,
    kForm<Cast<kInt32, kFloat32>>, kForm<Cast<kFloat32, kInt32>>,
    kForm<Cast<kUInt8, kFloat32>>, kForm<Cast<kFloat32, kUInt8>>,
    kForm<Cast<kInt8, kFloat32>>, kForm<Cast<kFloat32, kInt8>>, kForm<Cast<kInt16, kFloat32>>,
    kForm<Cast<kUInt8, kInt32>>, kForm<Cast<kInt8, kInt32>>,
    kForm<Unary<kSaturatingCast, A, kUInt8>>, kForm<Unary<kSaturatingCast, A, kInt8>>,
    kForm<Dequantized<kUInt8>>, kForm<Dequantized<kInt8>>,
    {Quantized<kUInt8>::kPattern, quantize_loop<kUInt8>},
    {Quantized<kInt8>::kPattern, quantize_loop<kInt8>},
};
// clang-format on

constexpr std::span<const MapForm> kForms = kTable;

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

std::span<const MapForm> map_forms(Isa isa) { return OARLOCK_FOR_ISA(isa, kForms); }

}  // namespace oarlock::cpu
#endif
