#include "backends/reference/image.h"

#include <cmath>
#include <vector>

#include "backends/reference/elements.h"
#include "core/tensor.h"
#include "program/primitives/image.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::reference {
namespace {

// The input of the convolution: the joined parts, after the prologue.
Tensor assemble(const Operation& op, const KernelArgs& args) {
  const prim::AssembledInputs inputs(op.attributes);
  Shape shape = args.shapes.outputs[0].shape;
  shape.back() = args.shapes.inputs[0].dim(1);
  Tensor image;
  // On the image so far, if there is one, and the inputs [begin, end).
  const auto apply = [&](KernelFunction* function, const Operation& step, int begin, int end) {
    std::vector<Layout> layouts;
    std::vector<BufferSlice> data;
    if (image.buffer) {
      layouts.push_back(image.layout);
      data.push_back({image.buffer.get()});
    }
    for (int i = begin; i < end; ++i) {
      layouts.push_back(args.shapes.inputs[i]);
      data.push_back(args.inputs[i]);
    }
    Tensor result = Tensor::allocate(DType::kFloat32, shape);
    const KernelShapes shapes{layouts, {&result.layout, 1}, {}};
    const BufferSlice output{result.buffer.get()};
    function(step, {shapes, data, {&output, 1}, {}, args.parallel, args.strings});
    image = std::move(result);
  };
  const int64_t last_axis = std::ssize(shape) - 1;
  apply(run_concat, {&prim::kConcat, {{"axis", last_axis}}}, prim::AssembledInputs::kFirstPart,
        inputs.first_operand);
  if (op.attributes.has("prologue")) {
    apply(run_map, {&prim::kMap, {{"program", op.attributes.program("prologue")}}},
          inputs.first_operand, inputs.first_extra);
  }
  return image;
}

}  // namespace

Moments moments_of(const float* x, int64_t rows, int64_t columns, int64_t stride) {
  const auto mean_of = [&](const auto& term) {
    double sum = 0;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) sum += term(x[row * stride + column]);
    }
    return sum / static_cast<double>(rows * columns);
  };
  const double mean = mean_of([](double value) { return value; });
  return {mean, mean_of([&](double value) { return (value - mean) * (value - mean); })};
}

void run_group_moments(const Operation& op, const KernelArgs& args) {
  const Layout& x = args.shapes.inputs[0];
  const int64_t pixels = x.count(1, x.rank() - 1);
  const int64_t channels = x.dim(-1);
  const int64_t members = channels / op.attributes.integer("groups");
  const double epsilon = op.attributes.number("epsilon");
  std::vector<double> means;
  std::vector<double> factors;
  for (int64_t image = 0; image < x.dim(0); ++image) {
    for (int64_t first = 0; first < channels; first += members) {
      args.parallel.check_stop();
      const float* group =
          pixels > 0 ? args.in<float>(0) + image * pixels * channels + first : nullptr;
      const Moments moments = moments_of(group, pixels, members, channels);
      means.insert(means.end(), members, moments.mean);
      factors.insert(factors.end(), members, 1 / std::sqrt(moments.variance + epsilon));
    }
  }
  write_output(args, means, 0);
  write_output(args, factors, 1);
}

void run_assembled_conv(const Operation& op, const KernelArgs& args) {
  const Tensor image = assemble(op, args);
  const int64_t depth = image.layout.dim(-1);
  const int64_t outputs = args.shapes.outputs[0].dim(-1);
  const float* w = args.in<float>(0);
  std::vector<double> y(args.shapes.outputs[0].count());
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    if (i % outputs == 0) args.parallel.check_stop();
    const float* pixel = image.data<float>() + i / outputs * depth;
    for (int64_t k = 0; k < depth; ++k)
      y[i] += double{pixel[k]} * w[packed_offset(depth, k, i % outputs)];
  }
  write_output(args, y);
  apply_epilogue(op, args, prim::AssembledInputs(op.attributes).first_extra);
}

}  // namespace oarlock::reference
