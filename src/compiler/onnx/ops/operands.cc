#include "compiler/onnx/ops/operands.h"

#include <algorithm>

#include "base/text.h"
#include "program/primitives/movement.h"

namespace oarlock::onnx {

Val input_of_rank(const NodeContext& c, int index, int least, int most) {
  Val x = c.input(index);
  if (x->rank() >= least && x->rank() <= most) return x;
  const bool too_low = x->rank() < least;
  const std::string_view bound = least == most ? "" : too_low ? "at least " : "at most ";
  fail(ErrorKind::kModel, "input '{}' must have rank {}{}, but is {}", c.node.inputs[index], bound,
       too_low ? least : most, to_string(x->type));
}

Val with_shape(Builder& b, Val x, const Dims& shape, std::string_view what) {
  const auto may_match = [](const Dim& a, const Dim& other) { return is_equal(a, other) != 0; };
  if (!std::ranges::equal(x->shape(), shape, may_match)) {
    fail(ErrorKind::kModel, "{} must have shape {}, but is {}", what, to_string(shape),
         to_string(x->type));
  }
  // One axis at a time, as a reshape that a pass has rebuilt checks only the number of elements.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (x->shape()[axis] == shape[axis]) continue;
    Dims next = x->shape();
    next[axis] = shape[axis];
    x = b.apply(prim::kReshape, {x}, {{"checked_axis", static_cast<int64_t>(axis)}},
                std::move(next));
  }
  return x;
}

Val required_wide_input(const NodeContext& c, int index, const Dims& shape) {
  Val x = c.input(index);
  return widen(c.b, with_shape(c.b, x, shape, fmt::format("input '{}'", c.node.inputs[index])));
}

Val wide_input(const NodeContext& c, int index, const Dims& shape) {
  return c.has_input(index) ? required_wide_input(c, index, shape) : nullptr;
}

Val stack(Builder& b, Vals parts, int64_t axis) {
  for (Val& part : parts) part = b.unsqueeze(part, {axis});
  return b.concat(std::move(parts), axis);
}

int64_t positive_integer(const NodeContext& c, std::string_view name,
                         std::optional<int64_t> fallback) {
  const int64_t value = c.integer(name, fallback);
  if (value < 1) fail(ErrorKind::kModel, "attribute '{}' must be positive, not {}", name, value);
  return value;
}

double lp_exponent(const NodeContext& c) {
  const double p = c.opset() < 2 ? c.number("p", 2) : static_cast<double>(c.integer("p", 2));
  if (!(p > 0)) fail(ErrorKind::kModel, "attribute 'p' must be positive, not {}", p);
  return p;
}

std::string choice(const NodeContext& c, std::string_view name,
                   std::initializer_list<std::string_view> choices) {
  std::string given = c.text(name, *choices.begin());
  if (std::ranges::find(choices, given) == choices.end()) {
    fail(ErrorKind::kModel, "attribute '{}' is '{}', but must be one of: {}", name, given,
         join(choices));
  }
  return given;
}

}  // namespace oarlock::onnx
