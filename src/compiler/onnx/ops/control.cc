// If and Loop.
#include "compiler/onnx/lowering.h"

namespace oarlock::onnx {
namespace {

Vals lower_if(NodeContext& c) {
  const auto body = [&c](std::string_view name) {
    return [&c, name](Builder& b) { return c.import_subgraph(b, c.graph(name), {}); };
  };
  return c.b.branch(c.any_input(0), body("then_branch"), body("else_branch"));
}

Vals lower_loop(NodeContext& c) {
  const SourceGraph& graph = c.graph("body");
  Vals initial;
  for (int i = 2; i < c.input_count(); ++i) initial.push_back(c.any_input(i));
  if (graph.outputs.size() <= initial.size()) {
    fail(ErrorKind::kModel,
         "the body must give a condition and {} carried values, but has {} outputs", initial.size(),
         graph.outputs.size());
  }
  const auto body = [&](Builder& b, Val trip, const Vals& carried) {
    // The body only ever runs when its condition is true.
    Vals arguments{trip, b.scalar(DType::kBool, 1)};
    for (size_t i = 0; i < 2 && i < graph.inputs.size(); ++i) {
      const DeclaredType& declared = graph.inputs[i].type;
      if (declared.shape.size() == 1) arguments[i] = b.reshape(arguments[i], {1});
    }
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Vals outputs = c.import_subgraph(b, graph, arguments);
    const auto rows = outputs.begin() + 1 + std::ssize(carried);
    return ir::LoopStep{outputs[0], {outputs.begin() + 1, rows}, {rows, outputs.end()}};
  };
  const auto optional = [&](int i) { return c.has_input(i) ? c.any_input(i) : nullptr; };
  Vals results = c.b.loop(optional(0), optional(1), initial, body);
  // A loop of no trips gives empty stacks, whose element type only the file may know.
  for (size_t i = initial.size(); i < results.size(); ++i) {
    Type& type = results[i]->type;
    if (type.dtype == DType::kUnknown) type.dtype = graph.outputs[i + 1].type.dtype;
  }
  return results;
}

constexpr OperatorRow kRows[] = {
    {"If", lower_if, "then_branch else_branch"},
    {"Loop", lower_loop, "body"},
};

}  // namespace

OperatorRows control_operators() { return kRows; }

}  // namespace oarlock::onnx
