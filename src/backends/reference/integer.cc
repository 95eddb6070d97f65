#include "backends/reference/integer.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/quantized.h"

namespace oarlock::reference {
namespace {

using Input = prim::IntegerMatMulInput;

template <class T>
T for_column(const KernelArgs& args, size_t input, int64_t column) {
  return args.in<T>(input)[args.shapes.inputs[input].count() == 1 ? 0 : column];
}

// NaN gives `lower`.
double code_of(float x, double zero_point, double lower, double upper) {
  return std::isnan(x) ? lower : std::clamp(std::nearbyint(x) + zero_point, lower, upper);
}

// Volatile, so that the compiler cannot fuse the product with a sum that follows.
float rounded_product(float a, float b) {
  const volatile float product = a * b;
  return product;
}

double add_residual(float own, int64_t index, const Attributes& attributes,
                    const KernelArgs& args) {
  const auto number = [&](std::string_view name) {
    return static_cast<double>(attributes.integer(name));
  };
  const auto scale = [&](std::string_view name) {
    return static_cast<float>(attributes.number(name));
  };
  const int code = args.shapes.outputs[0].dtype == DType::kInt8
                       ? args.in<int8_t>(prim::kResidualInput)[index]
                       : args.in<uint8_t>(prim::kResidualInput)[index];
  const auto other = static_cast<float>(code - number("residual_zero_point"));
  return code_of(rounded_product(own, scale("product_scale")) +
                     rounded_product(other, scale("residual_scale")),
                 number("sum_zero_point"), number("sum_lower"), number("sum_upper"));
}

double result_of(int32_t unbiased, int64_t index, const Operation& op, const KernelArgs& args) {
  const DType dtype = args.shapes.outputs[0].dtype;
  const int64_t column = index % args.shapes.outputs[0].dim(-1);
  const auto sum =
      static_cast<int32_t>(unbiased + for_column<uint32_t>(args, Input::kBias, column));
  if (dtype == DType::kInt32) return sum;
  float x =
      rounded_product(static_cast<float>(sum), for_column<float>(args, Input::kScales, column));
  if (dtype == DType::kFloat32) return x;
  x += for_column<float>(args, Input::kOffsets, column);
  const auto number = [&](std::string_view name) {
    return static_cast<double>(op.attributes.integer(name));
  };
  const double code = code_of(x, number("zero_point"), number("lower"), number("upper"));
  if (!prim::has_residual(op)) return code;
  if (!op.attributes.flag("unrounded")) x = static_cast<float>(code - number("zero_point"));
  return add_residual(x, index, op.attributes, args);
}

}  // namespace

void finish_integer_sums(const Operation& op, const KernelArgs& args,
                         std::span<const int32_t> sums) {
  std::vector<double> y(sums.size());
  for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = result_of(sums[i], i, op, args);
  write_output(args, y);
  apply_epilogue(op, args, Input::kFirstExtra);
}

void run_integer_matmul(const Operation& op, const KernelArgs& args) {
  using prim::kByteGroup;
  const int64_t depth = args.shapes.dims[0];
  const int64_t columns = args.shapes.dims[1];
  const Layout& right = args.shapes.inputs[Input::kRight];
  const int64_t batch = right.count(0, right.rank() - 4);
  const std::vector a = read_input<int32_t>(args, Input::kLeft);
  const int32_t a_zero = read_input<int32_t>(args, Input::kLeftZero)[0];
  std::vector<int32_t> y(args.shapes.outputs[0].count());
  std::vector<uint32_t> b(depth);
  for (int64_t index = 0; index < batch * columns; ++index) {
    args.parallel.check_stop();
    const int64_t matrix = index / columns;
    const int64_t column = index % columns;
    const int8_t* packed = args.in<int8_t>(Input::kRight) + matrix * (right.count() / batch);
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t at =
          packed_offset(right.dim(-3), k / kByteGroup, column) * kByteGroup + k % kByteGroup;
      b[k] = packed[at] - for_column<uint32_t>(args, Input::kRightZeros, column);
    }
    const int64_t rows = std::ssize(y) / columns / batch;
    for (int64_t row = matrix * rows; row < (matrix + 1) * rows; ++row) {
      uint32_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += (a[row * depth + k] - a_zero) * b[k];
      y[row * columns + column] = static_cast<int32_t>(sum);
    }
  }
  finish_integer_sums(op, args, y);
}

void run_dynamic_quantize(const Operation&, const KernelArgs& args) {
  const std::span x(args.in<float>(0), args.shapes.inputs[0].count());
  float least = 0;
  float greatest = 0;
  for (const float value : x) {
    if (value < least || std::isnan(value)) least = value;
    if (value > greatest) greatest = value;
  }
  const prim::DynamicScale found(least, greatest);
  std::ranges::transform(x, args.out<uint8_t>(0), [&](float value) {
    return static_cast<uint8_t>(code_of(value / found.scale, found.zero_point, 0, 255));
  });
  *args.out<float>(1) = found.scale;
  *args.out<uint8_t>(2) = found.zero_point;
}

}  // namespace oarlock::reference
