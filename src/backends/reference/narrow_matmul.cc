#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/narrow_rows.h"
#include "base/element.h"
#include "base/math.h"
#include "program/primitives/narrow.h"

namespace oarlock::reference {
namespace {

using prim::kPanelWidth;
using prim::NarrowFormat;

// The first `count` weights of one of a record's columns.
template <class T>
void read_record(const NarrowFormat& format, const std::byte* record, int64_t column, int64_t count,
                 T* weights) {
  const auto of_column = [&](DType dtype, int64_t offset) {
    return static_cast<T>(load_as_double(dtype, record + offset + column * size_of(dtype)));
  };
  if (!format.is_quantized()) {
    *weights = of_column(format.element, 0);
    return;
  }
  const T scale = of_column(format.scale, 0);
  const T zero = format.zero_point == DType::kUnknown
                     ? static_cast<T>(format.middle_code())
                     : of_column(format.zero_point, format.zero_points_offset());
  constexpr size_t kWord = NarrowFormat::kWordBytes;
  const std::byte* codes = record + format.codes_offset() + column * kWord;
  const auto bits = static_cast<size_t>(format.bits());
  for (size_t bit = 0; count > 0; --count, bit += bits) {
    const std::byte byte = codes[bit / 8 / kWord * kPanelWidth * kWord + bit / 8 % kWord];
    const int code = std::to_integer<int>(byte >> bit % 8) & ((1 << bits) - 1);
    *weights++ = (static_cast<T>(code) - zero) * scale;
  }
}

template <class T>
void read_column(const NarrowFormat& format, const std::byte* packed, int64_t column, int64_t depth,
                 T* weights) {
  const int64_t bytes = format.record_bytes();
  const std::byte* record = packed + column / kPanelWidth * ceil_div(depth, format.block) * bytes;
  for (int64_t k = 0; k < depth; k += format.block, record += bytes) {
    read_record(format, record, column % kPanelWidth, std::min(format.block, depth - k),
                weights + k);
  }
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
  const int64_t columns = args.shapes.outputs[0].dim(-1);
  std::vector<float> a = read_input<float>(args, 0);
  const int64_t rows = std::ssize(a) / depth;
  for (int64_t row = 0; op.attributes.flag("may_round") && row < rows; ++row) {
    for (int64_t k = 0; k < depth; k += format.block) {
      round_block(std::span(a).subspan(row * depth + k, std::min(format.block, depth - k)));
    }
  }
  std::vector<double> y(rows * columns);
  std::vector<double> weights(depth);
  for (int64_t column = 0; column < columns; ++column) {
    args.parallel.check_stop();
    read_column(format, args.in(1), column, depth, weights.data());
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t row = 0; row < rows; ++row)
        y[row * columns + column] += a[row * depth + k] * weights[k];
    }
  }
  write_output(args, y);
  apply_epilogue(op, args, 2);
}

void run_narrow_rows(const Operation& op, const KernelArgs& args) {
  const NarrowFormat format = NarrowFormat::of(op.attributes);
  const int64_t columns = op.attributes.integer("columns");
  const int64_t depth = args.shapes.outputs[0].dim(-1);
  const auto column_for = [&](int64_t row) {
    if (args.inputs.size() == 1) return row;
    const DType type = args.shapes.inputs[1].dtype;
    return checked_index(load_as_int(type, args.in(1) + row * size_of(type)), columns);
  };
  for (int64_t row = 0, rows = args.shapes.outputs[0].count() / depth; row < rows; ++row) {
    args.parallel.check_stop();
    read_column(format, args.in(0), column_for(row), depth, args.out<float>() + row * depth);
  }
}

}  // namespace oarlock::reference
