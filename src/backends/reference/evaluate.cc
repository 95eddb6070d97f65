#include <algorithm>

#include "backends/reference/reference.h"
#include "core/strings.h"
#include "program/idle_operation.h"
#include "program/primitives/movement.h"
#include "program/primitives/views.h"

namespace oarlock::reference {
namespace {

std::vector<Layout> infer_outputs(const Operation& op, std::span<const Tensor> inputs,
                                  std::span<const int64_t> dims) {
  std::vector<Type> types;
  std::vector<const Type*> pointers;
  types.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    pointers.push_back(&types.emplace_back(Type::tensor(input.dtype(), to_dims(input.shape()))));
  }
  const Dims operands = to_dims(dims);
  ShapeContext context(pointers, op.attributes, operands);
  std::vector<Layout> outputs;
  for (const Type& type : op.primitive->infer(context)) {
    outputs.push_back(Layout::dense(type.dtype, Shape(to_constants(type.shape).value())));
  }
  return outputs;
}

Tensor evaluate_view(const Operation& op, const Tensor& input, std::span<const int64_t> dims,
                     Layout layout) {
  if (op.is(prim::kReshape)) {
    Tensor copy = input.clone();
    copy.layout = std::move(layout);
    return copy;
  }
  const int64_t offset = ViewRule(op).apply(input.layout, dims, layout);
  return Tensor{std::move(layout), input.buffer, input.offset + offset}.clone();
}

// The parts of a list of tensors, as a kernel takes them.
struct Operands {
  explicit Operands(std::span<const Tensor> tensors) {
    for (const Tensor& tensor : tensors) {
      dtypes.push_back(tensor.dtype());
      layouts.push_back(tensor.layout);
      slices.push_back({tensor.buffer.get(), tensor.offset});
    }
  }

  std::vector<DType> dtypes;
  std::vector<Layout> layouts;
  std::vector<BufferSlice> slices;
};

}  // namespace

std::vector<Tensor> evaluate(const Operation& op, std::span<const Tensor> inputs,
                             std::span<const int64_t> dims) {
  OARLOCK_ASSERT(!op.primitive->has(kIsControl));
  const std::vector<Layout> layouts = infer_outputs(op, inputs, dims);
  if (op.primitive->has(kIsView)) return {evaluate_view(op, inputs[0], dims, layouts[0])};
  if (op.is(prim::kCopy)) return {inputs[0].clone()};

  std::vector<Tensor> outputs;
  for (const Layout& layout : layouts) {
    outputs.push_back(Tensor::allocate(layout.dtype, layout.shape));
  }
  const Operands in(inputs);
  const Operands out(outputs);
  if (is_idle(op, in.layouts, out.layouts)) return outputs;
  const std::unique_ptr<Kernel> kernel = create_kernel({op, in.dtypes, out.dtypes});
  OARLOCK_ASSERT(kernel != nullptr);
  const KernelShapes shapes{in.layouts, out.layouts, dims};
  const Ref<Buffer> scratch = Buffer::allocate(kernel->prepare(shapes).scratch_bytes);
  SerialParallel parallel;
  StringPool strings;
  kernel->run({shapes, in.slices, out.slices, {scratch.get(), 0}, parallel, strings});
  for (Tensor& output : outputs) {
    if (output.dtype() == DType::kString) output = output.clone();
  }
  return outputs;
}

}  // namespace oarlock::reference
