// Operators that ONNX dropped after opset 9, but that published image models still hold.
#include "compiler/onnx/ops/axes.h"
#include "compiler/onnx/ops/operands.h"

namespace oarlock::onnx {
namespace {

Vals lower_scale(NodeContext& c) { return {c.b.mul(c.input(0), c.number("scale", 1))}; }

Vals lower_image_scaler(NodeContext& c) {
  Val x = widen(c.b, input_of_rank(c, 0, 4));
  Val y = c.b.mul(x, c.number("scale", 1));
  if (const Doubles values = c.numbers("bias"); !values.empty()) {
    Val bias = c.b.constant(Tensor::from_doubles(x->dtype(), {std::ssize(values), 1, 1}, values));
    check_broadcasts_to(bias, x, "the bias");
    y = c.b.reshape(c.b.add(y, bias), x->shape());
  }
  return {c.b.cast(y, c.input(0)->dtype())};
}

// `border` is left, top, right and bottom. `scale`, if given, is the result's height and width.
Vals lower_crop(NodeContext& c) {
  Val x = input_of_rank(c, 0, 4);
  const Dims border = to_dims(c.ints("border"));
  Dims sizes = to_dims(c.ints("scale"));
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2)) {
    fail(ErrorKind::kModel, "'border' must have 4 values, and 'scale' 2");
  }
  if (sizes.empty()) sizes = {x->dim(2) - border[1] - border[3], x->dim(3) - border[0] - border[2]};
  return {c.b.slice(x, {0, 0, border[1], border[0]}, {x->dim(0), x->dim(1), sizes[0], sizes[1]},
                    {1, 1, 1, 1})};
}

constexpr OperatorRow kRows[] = {
    {"Crop", lower_crop, "border scale"},
    {"ImageScaler", lower_image_scaler, "bias scale"},
    {"Scale", lower_scale, "scale"},
};

}  // namespace

OperatorRows experimental_operators() { return kRows; }

}  // namespace oarlock::onnx
