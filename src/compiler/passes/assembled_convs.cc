// What only a pointwise convolution reads need never be stored: the concatenations of dense and
// split blocks, the gate of a squeeze-and-excite block, a norm and activation that come first.
#include <algorithm>

#include "compiler/passes/convolutions.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/image.h"
#include "program/primitives/math.h"
#include "program/primitives/movement.h"

namespace oarlock::passes {
namespace {

const Node* as_joined_channels(const Rewriter& rewriter, Val image) {
  const Node* concat = rewriter.sole(image, prim::kConcat);
  return concat && concat->attributes().integer("axis") == image->rank() - 1 ? concat : nullptr;
}

struct Prologue {
  ScalarProgram program;
  Val image = nullptr;  // Null if there is no prologue.
  Vals operands;
};

Prologue as_prologue(const Rewriter& rewriter, Val input) {
  const Node* map = rewriter.sole(input, prim::kMap);
  const auto is_float32 = [](Val value) { return value->dtype() == DType::kFloat32; };
  if (!map || !std::ranges::all_of(map->inputs, is_float32)) return {};
  const ScalarProgram& program = map->attributes().program("program");
  Prologue prologue;
  for (Val value : map->inputs) {
    if (value->shape() == input->shape() &&
        (!prologue.image || as_joined_channels(rewriter, value)))
      prologue.image = value;
  }
  if (!prologue.image || program.may_fail()) return {};
  std::vector<int32_t> places;
  for (Val value : map->inputs) {
    if (value != prologue.image) prologue.operands.push_back(value);
    const int index = value == prologue.image ? 0 : static_cast<int>(prologue.operands.size());
    places.push_back(prologue.program.input(index, DType::kFloat32));
  }
  prologue.program.finish(prologue.program.inline_program(program, places));
  return prologue;
}

Val assemble_input(Rewriter& rewriter, const Node& conv) {
  if (!is_packed_pointwise(conv)) return nullptr;
  Prologue prologue = as_prologue(rewriter, conv.inputs[0]);
  Val image = prologue.image ? prologue.image : conv.inputs[0];
  const Node* concat = as_joined_channels(rewriter, image);
  if (!prologue.image && !concat && !rewriter.sole(image, prim::kSlice)) return nullptr;

  const Vals parts = concat ? concat->inputs : Vals{image};
  Attributes attributes{{"parts", std::ssize(parts)},
                        {"operands", std::ssize(prologue.operands)},
                        {"channels", conv.attributes().integer("channels")}};
  if (prologue.image) attributes.set("prologue", std::move(prologue.program));
  if (conv.attributes().has("epilogue"))
    attributes.set("epilogue", conv.attributes().program("epilogue"));
  Vals inputs{rewriter.b.squeeze(conv.inputs[1], {0})};
  inputs.insert(inputs.end(), parts.begin(), parts.end());
  inputs.insert(inputs.end(), prologue.operands.begin(), prologue.operands.end());
  inputs.insert(inputs.end(), conv.inputs.begin() + 2, conv.inputs.end());
  return rewriter.b.apply(prim::kAssembledConv, std::move(inputs), std::move(attributes));
}

}  // namespace

void assemble_conv_inputs(ir::Module& module) { Rewriter::run(module, &assemble_input); }

}  // namespace oarlock::passes
