// Exporters from TensorFlow, and causal convolutions, pad in a node of their own.
#include <numeric>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/integer_conv.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

Val absorb_padding(Rewriter& rewriter, const Node& conv) {
  if (!conv.is(prim::kConv) && !conv.is(prim::kIntegerConv)) return nullptr;
  // An input of the model is padded before it becomes channels-last.
  const Node* transposed = conv.inputs[0]->produced_by(prim::kTranspose);
  const Node* pad = (transposed ? transposed : &conv)->inputs[0]->produced_by(prim::kPad);
  if (!pad || pad->attributes().text("mode") != "constant") return nullptr;
  const int rank = pad->output()->rank();
  Ints perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  if (transposed) perm = transposed->attributes().ints("perm");

  Dims pads = conv.dims;
  for (int side = 0; side < 2; ++side) {
    const auto added = [&](int axis) { return pad->dims[int64_t{side} * rank + perm[axis]]; };
    if (added(0) != 0 || added(rank - 1) != 0) return nullptr;
    for (int axis = 1; axis < rank - 1; ++axis) {
      Dim& total = pads[side * (rank - 2) + axis - 1];
      total = total + added(axis);
    }
  }
  const Term own_fill{conv.is(prim::kConv) ? nullptr
                                           : conv.inputs[prim::IntegerMatMulInput::kLeftZero]};
  const std::optional<double> fill = own_fill.number(rewriter.b.module());
  if (!fill || !Term{pad->inputs[1]}.is(rewriter.b.module(), *fill)) return nullptr;
  Vals inputs = conv.inputs;
  inputs[0] = rewriter.b.transpose(pad->inputs[0], std::move(perm));
  return rewriter.b.apply(*conv.op.primitive, std::move(inputs), conv.attributes(),
                          std::move(pads));
}

}  // namespace

void fold_padding(ir::Module& module) { Rewriter::run(module, &absorb_padding); }

}  // namespace oarlock::passes
