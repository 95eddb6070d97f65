#include "tests/api/test_models.h"

#include <random>

namespace oarlock::testing {

void GraphWriter::input(const std::string& name, DType dtype,
                        std::vector<DeclaredDim> shape) const {
  graph->inputs.push_back({name, {TypeKind::kTensor, false, dtype, true, std::move(shape)}});
}

void GraphWriter::weight(const std::string& name, Tensor tensor) const {
  graph->initializers.push_back({name, std::move(tensor)});
}

SourceNode& GraphWriter::node(const std::string& name, const std::string& op_type,
                              Strings inputs) const {
  auto added =
      std::make_shared<SourceNode>(SourceNode{name, "", op_type, 17, std::move(inputs), {name}});
  graph->nodes.push_back(added);
  return *added;
}

void GraphWriter::loop(Strings inputs, Strings outputs, const GraphWriter& body,
                       Strings captures) const {
  SourceNode& added = node("loop", "Loop", std::move(inputs));
  added.outputs = std::move(outputs);
  added.graphs["body"] = body.graph;
  added.captures = std::move(captures);
}

void GraphWriter::branches(int count, int depth) const {
  Strings ends;
  for (int branch = 0; branch < count; ++branch) {
    std::string value = "x";
    for (int layer = 0; layer < depth; ++layer) {
      const std::string name = fmt::format("{}.{}", branch, layer);
      weight("w" + name, random_rows(kWidth, branch * depth + layer));
      node("product" + name, "MatMul", {value, "w" + name});
      value = node("layer" + name, "Tanh", {"product" + name}).name;
    }
    ends.push_back(node(fmt::format("end{}", branch), "Softmax", {value}).name);
  }
  node("sum", "Sum", ends);
}

SourceModel GraphWriter::model(const Strings& outputs) const {
  auto whole = std::make_shared<SourceGraph>(*graph);
  for (const std::string& name : outputs) whole->outputs.push_back({name, {}});
  return {"the model", whole};
}

GraphWriter with_rows() {
  GraphWriter writer;
  writer.input("x", DType::kFloat32, {{-1, "n"}, {kWidth, ""}});
  return writer;
}

std::shared_ptr<const Program> branches_model(int count, int depth) {
  GraphWriter writer = with_rows();
  writer.branches(count, depth);
  return writer.finish({"sum"});
}

std::shared_ptr<const Program> loop_model() {
  GraphWriter body;
  body.graph->inputs = {{"trip", {}}, {"go", {}}, {"total", {}}};
  body.graph->outputs = {{"go", {}}, {"next", {}}};
  body.node("next", "Add", {"total", "x"});
  GraphWriter writer = with_rows();
  writer.input("trips", DType::kInt64, {});
  writer.loop({"trips", "", "x"}, {"loop"}, body, {"x"});
  return writer.finish({"loop"});
}

std::shared_ptr<const Program> gather_model() {
  GraphWriter writer = with_rows();
  writer.input("row", DType::kInt64, {{1, ""}});
  writer.branches(8, 3);
  writer.node("pick", "Gather", {"x", "row"});
  writer.node("after", "Softmax", {"pick"});
  return writer.finish({"sum", "after"});
}

std::shared_ptr<const Program> deferred_model() {
  GraphWriter writer = with_rows();
  writer.input("axes", DType::kInt64, {{1, ""}});
  writer.node("total", "ReduceSum", {"x", "axes"});
  return writer.finish({"total"});
}

SourceModel decoder_source() {
  GraphWriter writer = with_rows();
  writer.input("past", DType::kFloat32, {{-1, "m"}, {kWidth, ""}});
  writer.branches(1, 2);
  writer.node("present", "Concat", {"past", "sum"}).attributes.set("axis", int64_t{0});
  writer.node("keys", "Transpose", {"present"});
  writer.node("scores", "MatMul", {"x", "keys"});
  writer.node("weights", "Softmax", {"scores"});
  writer.node("attended", "MatMul", {"weights", "present"});
  return writer.model({"attended", "present"});
}

std::shared_ptr<const Program> decoder_model() { return compile(decoder_source(), {}); }

Tensor random_rows(int64_t rows, unsigned seed) {
  Tensor tensor = Tensor::allocate(DType::kFloat32, {rows, kWidth});
  std::minstd_rand random(seed + 1);
  for (int64_t i = 0; i < tensor.count(); ++i)
    tensor.data<float>()[i] = static_cast<float>(random() % 33) / 64 - 0.25F;
  return tensor;
}

Tensor integers(Shape shape, int64_t value) {
  return Tensor::from_ints(DType::kInt64, std::move(shape), {&value, 1});
}

std::vector<double> run(const Session& session, const std::vector<Value>& inputs,
                        const RunOptions& options) {
  std::vector<Value> outputs(session.signature().outputs.size());
  session.run(inputs, outputs, options);
  return outputs[0].as_tensor().to_doubles();
}

}  // namespace oarlock::testing
