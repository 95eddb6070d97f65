#include "program/primitives/signal.h"

#include <climits>

#include "program/primitives/math.h"

namespace oarlock::prim {
namespace {

using Types = std::vector<Type>;

// Requires the type of input 0 too. The message takes the size given and the one expected.
void require_shape(ShapeContext& c, int input, const Dims& shape, std::string_view message) {
  const int rank = static_cast<int>(shape.size());
  c.require_same_dtype(0, input);
  c.require_rank(input, rank, rank, "an operand");
  for (int axis = 0; axis < rank; ++axis) {
    c.require_equal(c.input(input).dim(axis), shape[axis], message);
  }
}

Types infer_recurrent(ShapeContext& c) {
  c.require_inputs(5, 5);
  c.require_float(0);
  c.require_rank(0, 5, 5, "the projected input");
  const std::string& cell = c.attributes.text("cell");
  if (cell != "lstm" && cell != "gru") fail(ErrorKind::kModel, "unknown cell '{}'", cell);
  const Type& x = c.input(0);
  const Dim& batch = x.dim(1);
  const Dim& directions = x.dim(2);
  const Dim& units = x.dim(4);
  c.require_equal(x.dim(3), cell == "lstm" ? 4 : 3, "there are {} gates instead of {}");
  require_shape(c, 1, {directions, ceil_div(units, kPanelWidth), x.dim(3), units, kPanelWidth},
                "the recurrent weights have a size of {} instead of {}");
  c.require_rank(2, 1, 1, "the list of lengths");
  if (c.input(2).dtype != DType::kInt32) fail(ErrorKind::kModel, "the lengths must be int32");
  c.require_equal(c.input(2).dim(0), batch, "there are {} lengths for a batch of {}");

  constexpr std::string_view kBadState = "the initial state has a size of {} instead of {}";
  const Type state = Type::tensor(x.dtype, {directions, batch, units});
  require_shape(c, 3, state.shape, kBadState);
  Types results{Type::tensor(x.dtype, {x.dim(0), batch, directions, units}), state};
  if (cell == "lstm") {
    require_shape(c, 4, state.shape, kBadState);
    results.push_back(state);
  } else {
    require_shape(c, 4, {directions, units}, "the bias has a size of {} instead of {}");
  }
  return results;
}

Types infer_linear_attention(ShapeContext& c) {
  c.require_inputs(5, 6);
  c.require_float(0);
  for (int i = 0; i < 5; ++i) c.require_rank(i, 4, 4, "an operand");
  const Type& q = c.input(0);
  const Dim& batch = q.dim(0);
  const Dim& tokens = q.dim(1);
  const Dim& depth = q.dim(3);
  const Dim& key_heads = c.input(1).dim(2);
  const Dim& heads = c.input(2).dim(2);
  const Dim& width = c.input(2).dim(3);
  const Dim& decays = c.input(4).dim(3);
  require_shape(c, 1, {batch, tokens, key_heads, depth}, "the key has a size of {} instead of {}");
  require_shape(c, 2, {batch, tokens, heads, width}, "the value has a size of {} instead of {}");
  require_shape(c, 3, {batch, heads, depth, width}, "the state has a size of {} instead of {}");
  require_shape(c, 4, {batch, tokens, heads, decays}, "the decay has a size of {} instead of {}");
  c.require(max(is_equal(decays, 1), is_equal(decays, depth)),
            "a head has {} decays, but needs 1 or {}", decays, depth);
  if (c.input_count() == 6) {
    require_shape(c, 5, {batch, tokens, heads}, "the rate has a size of {} instead of {}");
  }
  const auto require_shared = [&](const Dim& many, const Dim& few) {
    c.require(min(is_less(0, few), is_equal(floor_mod(many, few), 0)),
              "{} heads cannot share {} heads evenly", many, few);
  };
  require_shared(heads, key_heads);
  require_shared(max(q.dim(2), heads), min(q.dim(2), heads));
  return {Type::tensor(q.dtype, {batch, tokens, max(q.dim(2), heads), width}),
          Type::tensor(q.dtype, {batch, heads, depth, width})};
}

Types infer_fourier(ShapeContext& c) {
  c.require_inputs(1, 1);
  c.require_float(0);
  c.require_rank(0, 2, INT_MAX, "the signal");
  c.require_dims(1);
  Type result = c.input(0);
  const Dim& parts = result.dim(-1);
  c.require(max(is_equal(parts, 1), is_equal(parts, 2)), "a number cannot have {} parts", parts);
  c.require_at_most(0, c.dims[0], "size {1} is negative");
  c.require_at_most(c.dims[0], result.dim(-2), "cannot take {} bins from a signal of length {}");
  result.shape.end()[-2] = c.dims[0];
  result.shape.back() = 2;
  return {result};
}

}  // namespace

const Primitive kRecurrent{"recurrent", infer_recurrent, kComputesWide | kMayFail};
const Primitive kLinearAttention{"linear_attention", infer_linear_attention, kComputesWide};
const Primitive kFourier{"fourier", infer_fourier, kComputesWide};

}  // namespace oarlock::prim
