#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "base/element.h"
#include "program/primitives/narrow.h"

namespace oarlock::reference {
namespace {

using prim::kPanelWidth;
using prim::NarrowFormat;

// Row and column count within the record.
double weight_in(const NarrowFormat& format, const std::byte* record, int64_t row, int64_t column) {
  const auto of_column = [&](DType dtype, int64_t offset) {
    return load_as_double(dtype, record + offset + column * size_of(dtype));
  };
  if (!format.is_quantized()) return of_column(format.element, 0);
  constexpr int64_t kWord = NarrowFormat::kWordBytes;
  const int64_t bit = row * format.bits();
  const int64_t byte = (bit / 8 / kWord * kPanelWidth + column) * kWord + bit / 8 % kWord;
  const int code = std::to_integer<int>(record[format.codes_offset() + byte] >> bit % 8) &
                   ((1 << format.bits()) - 1);
  const double zero = format.zero_point == DType::kUnknown
                          ? static_cast<double>(format.middle_code())
                          : of_column(format.zero_point, format.zero_points_offset());
  return (code - zero) * of_column(format.scale, 0);
}

void round_block(std::span<float> block) {
  float largest = 0;
  for (const float x : block) largest = std::max(largest, std::abs(x));
  const float inverse = largest < prim::kLeastRoundedMagnitude ? 0 : 127 / largest;
  for (float& x : block) x = std::rint(x * inverse) * (largest / 127);
}

}  // namespace

void run_narrow_matmul(const Operation& op, const KernelArgs& args) {
  const NarrowFormat format = NarrowFormat::of(op.attributes);
  const int64_t depth = args.shapes.inputs[0].dim(-1);
  const int64_t blocks = args.shapes.inputs[1].dim(1);
  const int64_t columns = args.shapes.outputs[0].dim(-1);
  std::vector<float> a = read_input<float>(args, 0);
  const int64_t rows = std::ssize(a) / depth;
  for (int64_t row = 0; op.attributes.flag("may_round") && row < rows; ++row) {
    for (int64_t k = 0; k < depth; k += format.block) {
      round_block(std::span(a).subspan(row * depth + k, std::min(format.block, depth - k)));
    }
  }
  std::vector<double> y(rows * columns);
  for (int64_t column = 0; column < columns; ++column) {
    args.parallel.check_stop();
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t record = column / kPanelWidth * blocks + k / format.block;
      const double weight = weight_in(format, args.in(1) + record * format.record_bytes(),
                                      k % format.block, column % kPanelWidth);
      for (int64_t row = 0; row < rows; ++row)
        y[row * columns + column] += a[row * depth + k] * weight;
    }
  }
  write_output(args, y);
  apply_epilogue(op, args, 2);
}

}  // namespace oarlock::reference
