// The inverted residuals of mobile networks: a pointwise expansion, a depthwise convolution and a
// pointwise projection, between which the images are several times as large as at either end.
#include <algorithm>
#include <optional>

#include "compiler/passes/convolutions.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "program/primitives/window.h"

namespace oarlock::passes {
namespace {

// Each strip of channels reads the same input pixels again, which must stay in cache.
constexpr int64_t kDeepestExpansion = 1024;

bool is_filter(const Node& node) {
  return node.is(prim::kConv) && node.attributes().text("weights") == "interleaved";
}

Val matrix_of(ir::Builder& b, const Node& pointwise) { return b.squeeze(pointwise.inputs[1], {0}); }

// What may come between two stages.
struct Joint {
  Val bias;
  ScalarProgram activation;
};

// Empty unless the node's epilogue is an optional bias, and then a function of the sum alone.
std::optional<Joint> as_joint(ir::Builder& b, const Node& node) {
  const auto extras = std::span(node.inputs).subspan(prim::SeparableInputs(node.op).first_extra);
  const Dim channels = node.output()->dim(-1);
  ScalarProgram program;
  if (node.attributes().has("epilogue")) {
    program = node.attributes().program("epilogue");
  } else {
    program.input(0, DType::kFloat32);
  }
  if (extras.empty()) return Joint{b.full({channels}, DType::kFloat32, 0), std::move(program)};
  Val bias = extras[0];
  if (extras.size() > 1 || bias->rank() == 0 || bias->dim(-1) != channels ||
      bias->type.count() != channels) {
    return {};
  }
  const auto is_input = [&](int32_t index) { return program.code[index].op == ScalarOp::kInput; };
  ScalarProgram activation = program;
  for (size_t i = 0; i < program.code.size(); ++i) {
    const auto& [op, dtype, operands, immediate] = program.code[i];
    if (std::none_of(operands.begin(), operands.begin() + arity_of(op), is_input)) continue;
    if (op != ScalarOp::kAdd || !is_input(operands[0]) || !is_input(operands[1]) ||
        operands[0] == operands[1]) {
      return {};
    }
    activation.code[i] = {ScalarOp::kInput, DType::kFloat32};
  }
  activation.finish(static_cast<int32_t>(activation.code.size()) - 1);
  return Joint{b.reshape(bias, {channels}), std::move(activation)};
}

// Those of the node's window and stages, with the epilogue of `last`.
Attributes joined_attributes(const Node& node, const Node& last) {
  Attributes attributes;
  for (const auto& [name, value] : node.attributes().entries()) {
    if (name != "weights" && name != "epilogue") attributes.set(name, value);
  }
  if (last.attributes().has("epilogue"))
    attributes.set("epilogue", last.attributes().program("epilogue"));
  return attributes;
}

Val take_expansion(Rewriter& rewriter, const Node& filter) {
  const Node* expansion = rewriter.sole(filter.inputs[0], prim::kConv);
  if (!expansion || !is_packed_pointwise(*expansion) ||
      expansion->inputs[1]->dim(-2).constant() > kDeepestExpansion) {
    return nullptr;
  }
  ir::Builder& b = rewriter.b;
  std::optional<Joint> joint = as_joint(b, *expansion);
  if (!joint) return nullptr;
  Vals inputs{expansion->inputs[0], matrix_of(b, *expansion), joint->bias};
  inputs.insert(inputs.end(), filter.inputs.begin() + 1, filter.inputs.end());
  Attributes attributes = joined_attributes(filter, filter);
  attributes.set("expanded", std::move(joint->activation));
  return b.apply(prim::kSeparableConv, std::move(inputs), std::move(attributes), filter.dims);
}

Val take_projection(Rewriter& rewriter, const Node& projection) {
  const Node* filter = rewriter.sole(projection.inputs[0], prim::kSeparableConv);
  if (!filter) filter = rewriter.sole(projection.inputs[0], prim::kConv);
  if (!filter || (filter->is(prim::kConv) && !is_filter(*filter))) return nullptr;
  const prim::SeparableInputs stages(filter->op);
  ir::Builder& b = rewriter.b;
  std::optional<Joint> joint = stages.projection ? std::nullopt : as_joint(b, *filter);
  if (!joint) return nullptr;
  Vals inputs(filter->inputs.begin(), filter->inputs.begin() + stages.first_extra);
  inputs.insert(inputs.end(), {joint->bias, matrix_of(b, projection)});
  inputs.insert(inputs.end(), projection.inputs.begin() + 2, projection.inputs.end());
  Attributes attributes = joined_attributes(*filter, projection);
  attributes.set("filtered", std::move(joint->activation));
  attributes.set("outputs", projection.attributes().integer("channels"));
  b.origins = filter->origins;
  return b.apply(prim::kSeparableConv, std::move(inputs), std::move(attributes), filter->dims);
}

}  // namespace

bool is_packed_pointwise(const Node& node) {
  if (!node.is(prim::kConv)) return false;
  const Attributes& attributes = node.attributes();
  const Ints ones(attributes.ints("kernel").size(), 1);
  return attributes.text("weights") == "panels" && attributes.integer("groups") == 1 &&
         attributes.ints("kernel") == ones && attributes.ints("strides") == ones &&
         node.dims == Dims(node.dims.size(), 0);
}

void fuse_separable_convs(ir::Module& module) {
  Rewriter::run(module, [](Rewriter& rewriter, Node& node) -> Val {
    if (is_filter(node)) return take_expansion(rewriter, node);
    return is_packed_pointwise(node) ? take_projection(rewriter, node) : nullptr;
  });
}

}  // namespace oarlock::passes
