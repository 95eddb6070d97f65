#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "base/math.h"

namespace oarlock::reference {
namespace {

constexpr int64_t kFill = -1;

// The position inside an axis that padding repeats at `position`, or kFill.
int64_t padded_source(std::string_view mode, int64_t position, int64_t size) {
  if (position >= 0 && position < size) return position;
  if (mode == "constant") return kFill;
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = position - floor_div(position, period) * period;
  return phase < size ? phase : period - phase;
}

}  // namespace

void run_copy(const Operation&, const KernelArgs& args) {
  std::memcpy(args.out(), args.in(0), args.shapes.outputs[0].bytes());
}

void run_concat(const Operation& op, const KernelArgs& args) {
  const Layout& result = args.shapes.outputs[0];
  const auto axis = static_cast<int>(op.attributes.integer("axis"));
  const int64_t outer = result.count(0, axis);
  Shape line(axis);
  for (int64_t row = 0; row < outer; ++row, next_index(line, {result.shape.data(), line.size()})) {
    std::byte* target =
        args.out() + broadcast_offset(result, line, result.rank() - axis) * size_of(result.dtype);
    for (size_t i = 0; i < args.inputs.size(); ++i) {
      const size_t bytes = args.shapes.inputs[i].bytes() / outer;
      target = std::copy_n(args.in(i) + row * bytes, bytes, target);
    }
  }
}

void run_pad(const Operation& op, const KernelArgs& args) {
  const Layout& input = args.shapes.inputs[0];
  const Layout& result = args.shapes.outputs[0];
  const std::string_view mode = op.attributes.text("mode");
  const size_t width = size_of(input.dtype);
  std::byte* target = args.out();
  Shape index(result.rank());
  do {
    int64_t offset = 0;
    for (int axis = 0; axis < input.rank() && offset != kFill; ++axis) {
      const int64_t at = padded_source(mode, index[axis] - args.shapes.dims[axis], input.dim(axis));
      offset = at == kFill ? kFill : offset + at * input.stride(axis);
    }
    target = std::copy_n(offset == kFill ? args.in(1) : args.in(0) + offset * width, width, target);
  } while (next_index(index, result.shape));
}

void run_gather(const Operation& op, const KernelArgs& args) {
  const AxisSplit split(args.shapes.inputs[0], op.attributes.integer("axis"));
  const size_t bytes = split.inner * size_of(args.shapes.inputs[0].dtype);
  std::vector<int64_t> indices = read_input<int64_t>(args, 1);
  for (int64_t& index : indices) index = checked_index(index, split.length);
  if (args.shapes.outputs[0].count() == 0) return;
  std::byte* target = args.out();
  for (int64_t row = 0; row < split.outer; ++row) {
    for (const int64_t index : indices)
      target = std::copy_n(args.in(0) + (row * split.length + index) * bytes, bytes, target);
  }
}

void run_iota(const Operation&, const KernelArgs& args) {
  std::iota(args.out<int64_t>(), args.out<int64_t>() + args.shapes.dims[0], int64_t{0});
}

void run_from_dims(const Operation&, const KernelArgs& args) {
  const std::span<const int64_t> dims = args.shapes.dims;
  convert(DType::kInt64, dims.data(), args.shapes.outputs[0].dtype, args.out(), dims.size());
}

}  // namespace oarlock::reference
