// The integer convolution, as the plain one of its operands' differences from their zero points.
#include "program/primitives/integer_conv.h"

#include <algorithm>

#include "backends/reference/elements.h"
#include "backends/reference/integer.h"
#include "core/tensor.h"
#include "program/primitives/quantized.h"
#include "program/primitives/window.h"

namespace oarlock::reference {
namespace {

using Input = prim::IntegerMatMulInput;

std::span<int32_t> elements_of(const Tensor& tensor) {
  return {reinterpret_cast<int32_t*>(tensor.data()), static_cast<size_t>(tensor.count())};
}

Tensor centered_image(const KernelArgs& args) {
  Tensor image = Tensor::allocate(DType::kInt32, args.shapes.inputs[Input::kLeft].shape);
  const int32_t zero = read_input<int32_t>(args, Input::kLeftZero)[0];
  std::ranges::transform(read_input<int32_t>(args, Input::kLeft), elements_of(image).begin(),
                         [&](int32_t code) { return code - zero; });
  return image;
}

// As [kernel..., C / groups, O].
Tensor centered_weights(const Attributes& attributes, const KernelArgs& args) {
  using prim::kByteGroup;
  const int64_t groups = attributes.integer("groups");
  const int64_t outputs = attributes.integer("channels");
  Shape shape(attributes.ints("kernel"));
  shape.push_back(attributes.integer("inputs") / groups);
  shape.push_back(outputs);
  Tensor weights = Tensor::allocate(DType::kInt32, shape);

  const Layout& stored = args.shapes.inputs[Input::kRight];
  const bool is_packed = attributes.text("weights") == "panels";
  const auto offset_of = [&](int64_t row, int64_t output) {
    if (!is_packed) return row * outputs + output;
    const int64_t columns = outputs / groups;
    return output / columns * stored.stride(0) + row % kByteGroup +
           packed_offset(stored.dim(2), row / kByteGroup, output % columns) * kByteGroup;
  };
  const std::vector zeros = read_input<int32_t>(args, Input::kRightZeros);
  for (int64_t i = 0; i < weights.count(); ++i) {
    const int64_t output = i % outputs;
    const int64_t code = args.in<int8_t>(Input::kRight)[offset_of(i / outputs, output)];
    elements_of(weights)[i] = static_cast<int32_t>(code - zeros[output % std::ssize(zeros)]);
  }
  return weights;
}

}  // namespace

void run_integer_conv(const Operation& op, const KernelArgs& args) {
  const Tensor image = centered_image(args);
  const Tensor weights = centered_weights(op.attributes, args);
  const Tensor sums = Tensor::allocate(DType::kInt32, args.shapes.outputs[0].shape);
  Operation plain{&prim::kConv, {{"weights", "plain"}}};
  for (const std::string_view name : {"kernel", "strides", "dilations"})
    plain.attributes.set(name, op.attributes.ints(name));
  for (const std::string_view name : {"groups", "channels"})
    plain.attributes.set(name, op.attributes.integer(name));
  const Layout layouts[] = {image.layout, weights.layout};
  const BufferSlice inputs[] = {{image.buffer.get()}, {weights.buffer.get()}};
  const BufferSlice output{sums.buffer.get()};
  const KernelShapes shapes{layouts, {&sums.layout, 1}, args.shapes.dims};
  run_conv(plain, {shapes, inputs, {&output, 1}, {}, args.parallel, args.strings});
  finish_integer_sums(op, args, elements_of(sums));
}

void run_byte_lookup(const Operation&, const KernelArgs& args) {
  for (int64_t i = 0; i < args.shapes.outputs[0].count(); ++i)
    args.out<uint8_t>()[i] = args.in<uint8_t>(1)[args.in<uint8_t>(0)[i]];
}

}  // namespace oarlock::reference
