// Exporters from TensorFlow, and causal convolutions, pad in a node of their own.
#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "program/primitives/movement.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

Val absorb_padding(Rewriter& rewriter, const Node& conv) {
  const Node* pad = conv.is(prim::kConv) ? conv.inputs[0]->produced_by(prim::kPad) : nullptr;
  if (!pad || pad->attributes().text("mode") != "constant") return nullptr;
  const int rank = pad->output()->rank();
  Dims pads = conv.dims;
  for (int side = 0; side < 2; ++side) {
    const std::span added = std::span(pad->dims).subspan(static_cast<size_t>(side) * rank, rank);
    if (added.front() != 0 || added.back() != 0) return nullptr;
    for (int axis = 1; axis < rank - 1; ++axis) {
      Dim& total = pads[side * (rank - 2) + axis - 1];
      total = total + added[axis];
    }
  }
  if (!Term{pad->inputs[1]}.is(rewriter.b.module(), 0)) return nullptr;
  Vals inputs = conv.inputs;
  inputs[0] = pad->inputs[0];
  return rewriter.b.apply(prim::kConv, std::move(inputs), conv.attributes(), std::move(pads));
}

}  // namespace

void fold_padding(ir::Module& module) { Rewriter::run(module, &absorb_padding); }

}  // namespace oarlock::passes
