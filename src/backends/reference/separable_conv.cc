// A separable convolution, as the convolutions that it stands for.
#include "backends/reference/kernels.h"
#include "core/tensor.h"
#include "program/primitives/window.h"

namespace oarlock::reference {
namespace {

struct Operand {
  Layout layout;
  BufferSlice data;
};

Attributes pointwise(int spatial_rank, int64_t outputs) {
  const Ints ones(spatial_rank, 1);
  return {{"kernel", ones},       {"strides", ones},     {"dilations", ones},
          {"groups", int64_t{1}}, {"channels", outputs}, {"weights", "panels"}};
}

ScalarProgram after_bias(const ScalarProgram& activation) {
  ScalarProgram program;
  const int32_t biased = program.apply(
      ScalarOp::kAdd, {program.input(0, DType::kFloat32), program.input(1, DType::kFloat32)});
  program.finish(program.inline_program(activation, {&biased, 1}));
  return program;
}

}  // namespace

void run_separable_conv(const Operation& op, const KernelArgs& args) {
  const prim::SeparableInputs stages(op);
  const int spatial_rank = args.shapes.inputs[0].rank() - 2;
  const Ints no_pads(size_t{2} * spatial_rank, 0);
  Operand image{args.shapes.inputs[0], args.inputs[0]};
  std::vector<Tensor> intermediates;

  // A stage that is not the last has the sizes of `like`, and the activation of that name.
  const auto run_stage = [&](Attributes attributes, int weights, std::span<const int64_t> pads,
                             const Layout& like, std::string_view activation) {
    const bool is_last = weights + 1 == stages.first_extra;
    Operand result{args.shapes.outputs[0], args.outputs[0]};
    if (!is_last) {
      Shape shape = like.shape;
      shape.back() = op.attributes.integer("channels");
      const Tensor& tensor = intermediates.emplace_back(Tensor::allocate(DType::kFloat32, shape));
      result = {tensor.layout, {tensor.buffer.get()}};
      attributes.set("epilogue", after_bias(op.attributes.program(activation)));
    } else if (op.attributes.has("epilogue")) {
      attributes.set("epilogue", op.attributes.program("epilogue"));
    }
    std::vector layouts{image.layout};
    std::vector inputs{image.data};
    for (int i = weights; i < (is_last ? std::ssize(args.inputs) : weights + 2); ++i) {
      layouts.push_back(args.shapes.inputs[i]);
      inputs.push_back(args.inputs[i]);
    }
    const KernelShapes shapes{layouts, {&result.layout, 1}, pads};
    if (result.layout.count() > 0) {
      run_conv({&prim::kConv, std::move(attributes)},
               {shapes, inputs, {&result.data, 1}, {}, args.parallel, args.strings});
    }
    image = result;
  };

  const Layout& output = args.shapes.outputs[0];
  if (stages.expansion) {
    run_stage(pointwise(spatial_rank, op.attributes.integer("channels")), stages.expansion, no_pads,
              args.shapes.inputs[0], "expanded");
  }
  Attributes filter = op.attributes;
  filter.set("weights", "interleaved");
  run_stage(std::move(filter), stages.filter, args.shapes.dims, output, "filtered");
  if (stages.projection)
    run_stage(pointwise(spatial_rank, output.dim(-1)), stages.projection, no_pads, output, {});
}

}  // namespace oarlock::reference
