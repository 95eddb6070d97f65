#include "compiler/ir/integer_conv.h"

#include "program/primitives/integer_conv.h"
#include "program/primitives/math.h"

namespace oarlock::ir {
namespace {

// How many neighbouring groups fit in one panel, and so cost no more than one does.
int64_t groups_in_panel(int64_t groups, int64_t group_outputs) {
  int64_t joined = std::max<int64_t>(prim::kPanelWidth / group_outputs, 1);
  while (groups % joined != 0) --joined;
  return joined;
}

// Weights [taps, C, O] for groups that are `joined` times as wide. An output gives the inputs of
// the other groups its zero point as their weight.
Val join_groups(Builder& b, Val weights, Val zero_points, int64_t groups, int64_t joined) {
  const Dim taps = weights->dim(0);
  const Dim inputs = weights->dim(1);
  const Dim outputs = weights->dim(2);
  Ints is_own;
  for (int64_t part = 0; part < joined; ++part) {
    for (int64_t output = 0; output < outputs.constant(); ++output)
      is_own.push_back(output / (outputs.constant() / groups) % joined == part);
  }
  Val mask = b.constant(Tensor::from_ints(DType::kBool, {joined, 1, outputs.constant()}, is_own));
  return b.reshape(b.where(mask, b.unsqueeze(weights, {1}), zero_points),
                   {taps, inputs * joined, outputs});
}

// From weights [taps, C / groups, O]. Sets the attributes that describe the result.
Val pack(Builder& b, Val weights, Val zero_points, Attributes& attributes) {
  const int64_t outputs = attributes.integer("channels");
  if (prim::is_small_depthwise(attributes)) {
    attributes.set("weights", "depthwise");
    return b.squeeze(weights, {1});
  }
  int64_t groups = attributes.integer("groups");
  if (const int64_t joined = groups_in_panel(groups, outputs / groups); joined > 1) {
    weights = join_groups(b, weights, zero_points, groups, joined);
    groups /= joined;
  }
  attributes.set("weights", "panels");
  attributes.set("groups", groups);
  Val matrices = b.reshape(weights, {weights->dim(0) * weights->dim(1), groups, outputs / groups});
  return pack_bytes(b, b.move_axis(matrices, 1, 0));
}

}  // namespace

Val integer_conv(Builder& b, const Codes& x, const Codes& weights, Attributes window, Dims pads,
                 Val scales) {
  const Dim group_inputs = weights.values->dim(-2);
  const Dim outputs = weights.values->dim(-1);
  window.set("inputs", group_inputs.constant() * window.integer("groups"));
  window.set("channels", outputs.constant());
  window.set("dtype", as_attribute(scales ? DType::kFloat32 : DType::kInt32));
  Val by_tap = b.reshape(signed_codes(b, weights.values),
                         {product(to_dims(window.ints("kernel"))), group_inputs, outputs});
  Val zero_points = signed_zero_points(b, weights);
  Val packed = pack(b, by_tap, zero_points, window);
  return b.apply(prim::kIntegerConv, integer_operands(b, x, packed, zero_points, scales),
                 std::move(window), std::move(pads));
}

}  // namespace oarlock::ir
