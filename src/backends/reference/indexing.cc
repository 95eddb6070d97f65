#include <algorithm>
#include <cstring>

#include "backends/reference/elements.h"
#include "backends/reference/kernels.h"
#include "backends/reference/scalar_loops.h"

namespace oarlock::reference {
namespace {

// For each index in input 1, the offset of the element of input 0 that it names.
std::vector<int64_t> element_offsets(const Operation& op, const KernelArgs& args) {
  const Layout& x = args.shapes.inputs[0];
  const Shape& shape = args.shapes.inputs[1].shape;
  const int64_t axis = op.attributes.integer("axis");
  std::vector<int64_t> offsets = read_input<int64_t>(args, 1);
  Shape position(x.rank());
  for (int64_t& offset : offsets) {
    Shape target = position;
    target[axis] = checked_index(offset, x.shape[axis]);
    offset = broadcast_offset(x, target);
    next_index(position, shape);
  }
  return offsets;
}

// The sums are wide enough not to overflow where the mean would not.
template <class T>
void scatter_mean(const KernelArgs& args, const std::vector<int64_t>& offsets) {
  __extension__ using Sum = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
  std::vector<T> y = read_input<T>(args, 0);
  const std::vector<T> updates = read_input<T>(args, 2);
  std::vector<Sum> sums(y.begin(), y.end());
  std::vector<int64_t> counts(y.size(), 1);
  for (size_t i = 0; i < offsets.size(); ++i) {
    sums[offsets[i]] += updates[i];
    ++counts[offsets[i]];
  }
  for (const int64_t at : offsets) {
    Sum mean = sums[at] / counts[at];
    if (std::is_integral_v<T> && mean * counts[at] > sums[at]) --mean;
    y[at] = static_cast<T>(mean);
  }
  write_output(args, y);
}

ScalarOp combining_op(std::string_view reduction) {
  if (reduction == "add") return ScalarOp::kAdd;
  if (reduction == "mul") return ScalarOp::kMul;
  return reduction == "min" ? ScalarOp::kMin : ScalarOp::kMax;
}

}  // namespace

void run_gather_elements(const Operation& op, const KernelArgs& args) {
  const size_t width = size_of(args.shapes.inputs[0].dtype);
  std::byte* target = args.out();
  for (const int64_t offset : element_offsets(op, args)) {
    target = std::copy_n(args.in(0) + offset * width, width, target);
  }
}

void run_scatter_elements(const Operation& op, const KernelArgs& args) {
  const DType dtype = args.shapes.inputs[0].dtype;
  const std::string& reduction = op.attributes.text("reduction");
  const std::vector<int64_t> offsets = element_offsets(op, args);
  if (reduction == "mean") {
    return visit_wide(dtype, [&]<class T>(T) { scatter_mean<T>(args, offsets); });
  }
  run_copy(op, args);
  const size_t width = size_of(dtype);
  for (size_t i = 0; i < offsets.size(); ++i) {
    std::byte* target = args.out() + offsets[i] * width;
    const void* operands[] = {target, args.in(2) + i * width};
    if (reduction == "none") {
      std::memcpy(target, operands[1], width);
    } else {
      scalar_loop(combining_op(reduction), dtype, dtype)(operands, target, 1);
    }
  }
}

void run_flat_index(const Operation&, const KernelArgs& args) {
  const std::vector<int64_t> coordinates = read_input<int64_t>(args, 0);
  std::vector<int64_t> positions(args.shapes.outputs[0].count());
  auto coordinate = coordinates.begin();
  for (int64_t& position : positions) {
    for (const int64_t size : args.shapes.dims) {
      position = wrapping_add(wrapping_mul(position, size), checked_index(*coordinate++, size));
    }
  }
  write_output(args, positions);
}

void run_check_range(const Operation& op, const KernelArgs& args) {
  const int64_t least = args.shapes.dims[0];
  const int64_t greatest = args.shapes.dims[1];
  for (const int64_t value : read_input<int64_t>(args, 0)) {
    if (value >= least && value <= greatest) continue;
    fail(ErrorKind::kInput, "{} is {}, but must be from {} to {}", op.attributes.text("what"),
         value, least, greatest);
  }
  run_copy(op, args);
}

void run_count_true(const Operation&, const KernelArgs& args) {
  const std::span mask(args.in<uint8_t>(0), args.shapes.inputs[0].count());
  *args.out<int64_t>() = std::ssize(mask) - std::ranges::count(mask, 0);
}

void run_find_true(const Operation&, const KernelArgs& args) {
  const Layout& mask = args.shapes.inputs[0];
  const int64_t wanted = args.shapes.dims[0];
  std::vector<int64_t> coordinates(mask.rank() * wanted);
  Shape index(mask.rank());
  int64_t found = 0;
  for (int64_t i = 0; i < mask.count() && found < wanted; ++i, next_index(index, mask.shape)) {
    if (args.in<uint8_t>(0)[i] == 0) continue;
    for (int axis = 0; axis < mask.rank(); ++axis) coordinates[axis * wanted + found] = index[axis];
    ++found;
  }
  write_output(args, coordinates);
}

}  // namespace oarlock::reference
