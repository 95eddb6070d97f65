#include "compiler/onnx/ops/composition.h"

#include "compiler/onnx/operators.h"

namespace oarlock::onnx {
namespace {

constexpr int kOpset = 21;

Vals lower_as_row(const NodeContext& c, const OperatorRow& row, Vals inputs,
                  const Attributes& attributes) {
  SourceNode node = c.node;
  node.op_type = row.name;
  node.opset = kOpset;
  node.inputs.clear();
  for (Val input : inputs) {
    const std::string_view name = c.name_of_input(input);
    node.inputs.emplace_back(input && name.empty() ? "(derived)" : name);
  }
  for (const auto& [name, value] : attributes.entries()) node.attributes.set(name, value);
  const auto no_subgraphs = [](Builder&, const SourceGraph&, const Vals&) { return Vals(); };
  NodeContext other(c.b, node, std::move(inputs), no_subgraphs);
  return row.lower(other);
}

}  // namespace

Vals lower_with(const NodeContext& c, Lowering lower, Vals inputs) {
  return lower_as_row(c, {c.node.op_type, lower}, std::move(inputs), {});
}

Vals lower_as(const NodeContext& c, std::string_view op_type, Vals inputs,
              const Attributes& attributes) {
  const OperatorRow* row = find_operator("", op_type);
  if (!row) row = find_operator(kMicrosoft, op_type);
  OARLOCK_ASSERT(row);
  return lower_as_row(c, *row, std::move(inputs), attributes);
}

}  // namespace oarlock::onnx
