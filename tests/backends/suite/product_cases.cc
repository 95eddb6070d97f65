#include "tests/backends/suite/product_cases.h"

#include "base/math.h"
#include "program/primitives/math.h"

namespace oarlock::test {

void add_epilogue(int number, const Shape& output, Random& random, Operation& op,
                  std::vector<Tensor>& inputs) {
  using enum ScalarOp;
  if (number == 0) return;
  if (effort() != Effort::kFull) number = number % 3 == 2 ? 5 : 3;
  ScalarProgram program;
  int32_t x = program.input(0, DType::kFloat32);
  const auto extra = [&](const Shape& shape) {
    inputs.push_back(random.tensor(DType::kFloat32, shape));
    return program.input(static_cast<int>(inputs.size()) - 2, DType::kFloat32);
  };
  const auto any_broadcast = [&] {
    Shape shape(std::span<const int64_t>(output).last(random.integer(0, std::ssize(output))));
    for (int64_t& size : shape) size = random.pick<int64_t>({size, 1});
    return extra(shape);
  };
  const auto bias = [&] { return extra({output.back()}); };
  const auto constant = [&](double value) { return program.constant(DType::kFloat32, value); };
  const auto then = [&](ScalarOp step, int32_t operand) { x = program.apply(step, {x, operand}); };
  switch (number) {
    case 1:
      then(kAdd, bias());
      break;
    case 2:  // Every step that is done in registers.
      then(kAdd, bias());
      then(kMul, constant(0.75));
      x = program.apply(kAdd, {extra(output), x});
      then(kMax, constant(-0.5));
      then(kMin, constant(1.5));
      break;
    case 3:
      then(kAdd, bias());
      x = program.apply(kGelu, {x});
      break;
    case 4:  // The sum is used twice.
      then(kAdd, bias());
      then(kMul, program.apply(kMax, {x, constant(0.25)}));
      break;
    case 5:
      then(kAdd, any_broadcast());
      then(kAdd, any_broadcast());
      then(kMax, constant(0));
      break;
    case 6:  // Bounds in the other order, and crossed.
      then(kMin, constant(0.25));
      then(kMax, constant(0.5));
      then(kAdd, extra(output));
      break;
    case 7:
      then(kMul, constant(-2));
      then(kAdd, bias());
      then(kMul, any_broadcast());
      break;
    case 8:
      then(kAdd, x);
      break;
    case 9: {  // An extra that is needed both in registers and afterwards.
      const int32_t residual = extra(output);
      then(kAdd, residual);
      then(kMax, constant(0));
      then(kSub, residual);
      break;
    }
    default:  // The product is not used.
      x = program.apply(kNeg, {any_broadcast()});
  }
  program.finish(x);
  op.attributes.set("epilogue", program);
}

Tensor random_panels(Random& random, Shape leading, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = prim::kPanelWidth;
  const int64_t panels = ceil_div(columns, kWidth);
  for (const int64_t size : {panels, rows, kWidth}) leading.push_back(size);
  Tensor weights = random.tensor(DType::kFloat32, leading);
  for (int64_t i = 0, count = weights.count(); i < count; ++i) {
    if (i / (rows * kWidth) % panels * kWidth + i % kWidth >= columns) weights.data<float>()[i] = 0;
  }
  return weights;
}

Tensor column_major(const Tensor& tensor) {
  const auto transposed = [](Tensor view) {
    const int last = view.rank() - 1;
    std::swap(view.layout.shape[last], view.layout.shape[last - 1]);
    std::swap(view.layout.strides[last], view.layout.strides[last - 1]);
    return view;
  };
  return transposed(transposed(tensor).clone());
}

}  // namespace oarlock::test
