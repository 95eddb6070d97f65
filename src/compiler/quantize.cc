#include "compiler/quantize.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "program/lazy_buffer.h"
#include "program/quantization.h"

namespace oarlock {
namespace {

// A shorter table saves little, and is likelier to hold positions or exact numbers than words.
constexpr int64_t kFewestTableRows = 1024;

using NodePtr = std::shared_ptr<const SourceNode>;

struct Candidate {
  std::string name;
  Tensor matrix;
  int depth_axis = -1;  // Until it is used.
  bool is_multiplied = false;
  bool is_looked_up = false;
  bool has_other_use = false;
};

// A candidate, perhaps cast.
struct Alias {
  Candidate* of = nullptr;
  bool is_transposed = false;
};

int64_t integer_or(const SourceNode& node, std::string_view name, int64_t fallback) {
  return node.attributes.has(name) ? node.attributes.integer(name) : fallback;
}

bool is_microsoft(const SourceNode& node, std::string_view op_type) {
  return node.domain == "com.microsoft" && node.op_type == op_type;
}

bool is_standard(const SourceNode& node, std::string_view op_type) {
  return node.domain.empty() && node.op_type == op_type;
}

bool multiplies_by(const SourceNode& node, size_t input) {
  return input == 1 && (is_standard(node, "MatMul") || is_standard(node, "Gemm") ||
                        is_microsoft(node, "FusedMatMul") || is_microsoft(node, "FusedGemm") ||
                        is_microsoft(node, "Attention"));
}

bool looks_up_rows_of(const SourceNode& node, size_t input) {
  if (is_microsoft(node, "EmbedLayerNormalization")) return input == 2;
  return input == 0 && is_standard(node, "Gather") && integer_or(node, "axis", 0) % 2 == 0;
}

// Whether the node only copies its input, or converts it to a type that rounds it little.
bool passes_on(const SourceNode& node) {
  if (!is_standard(node, "Cast") || node.opset < 6) return is_standard(node, "Identity");
  const std::optional<DType> to = dtype_from_onnx(integer_or(node, "to", 0));
  return to == DType::kFloat32 || to == DType::kFloat16 || to == DType::kBFloat16;
}

NodePtr widening_node(const std::string& name) {
  auto node = std::make_shared<SourceNode>();
  node->name = fmt::format("{}#{}", kWidenOperator, name);
  node->domain = kOwnDomain;
  node->op_type = kWidenOperator;
  node->opset = 1;
  node->inputs = {name + std::string(kQuantizedSuffix), name + std::string(kQuantizationSuffix)};
  node->outputs = {name};
  return node;
}

// Quantises the weights that one graph defines, and tells the enclosing ones how it uses theirs.
class GraphQuantizer {
 public:
  GraphQuantizer(SourceGraph& graph, DType element, const GraphQuantizer* parent)
      : graph_(graph), element_(element), parent_(parent) {}

  // Whether anything has changed.
  bool run() {
    for (const auto& [name, tensor] : graph_.initializers) define(name, tensor);
    // Old exporters list every weight as an input too. A subgraph's inputs are really given.
    for (const Declaration& input : graph_.inputs) {
      if (parent_) values_[input.name] = {};
    }
    bool has_changed = false;
    for (NodePtr& node : graph_.nodes) {
      note_uses(*node);
      has_changed |= quantize_subgraphs(node);
    }
    for (const Declaration& output : graph_.outputs) {
      if (Candidate* used = find(output.name).of) used->has_other_use = true;
    }
    return replace_candidates() || has_changed;
  }

 private:
  void define(const std::string& name, const Tensor& tensor) {
    const bool is_matrix = tensor.rank() == 2 && is_float(tensor.dtype());
    values_[name] = {is_matrix ? &candidates_.emplace_back(Candidate{name, tensor}) : nullptr};
  }

  Alias find(const std::string& name) const {
    const auto found = values_.find(name);
    return found != values_.end() ? found->second : parent_ ? parent_->find(name) : Alias{};
  }

  void note_uses(const SourceNode& node) {
    Alias result;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Alias input = find(node.inputs[i]);
      if (!input.of || is_standard(node, "Shape") || is_standard(node, "Size")) continue;
      const auto use_along = [&](bool last_axis) {
        const int axis = last_axis != input.is_transposed ? 1 : 0;
        input.of->has_other_use |= std::exchange(input.of->depth_axis, axis) == 1 - axis;
      };
      if (passes_on(node)) {
        result = input;
      } else if (is_standard(node, "Transpose")) {
        const bool stays =
            node.attributes.has("perm") && node.attributes.ints("perm") == Ints{0, 1};
        result = {input.of, input.is_transposed == stays};
      } else if (multiplies_by(node, i)) {
        input.of->is_multiplied = true;
        use_along(integer_or(node, "transB", 0) != 0);
      } else if (looks_up_rows_of(node, i)) {
        input.of->is_looked_up = true;
        use_along(true);
      } else {
        input.of->has_other_use = true;
      }
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) values_[name] = result;
    }
    if (is_standard(node, "Constant") && node.outputs.size() == 1 && node.tensors.contains("value"))
      define(node.outputs[0], node.tensors.at("value"));
  }

  bool quantize_subgraphs(NodePtr& node) const {
    if (node->graphs.empty()) return false;
    const auto copy = std::make_shared<SourceNode>(*node);
    bool has_changed = false;
    for (auto& entry : copy->graphs) {
      const auto graph = std::make_shared<SourceGraph>(*entry.second);
      if (!GraphQuantizer(*graph, element_, this).run()) continue;
      entry.second = graph;
      has_changed = true;
    }
    if (has_changed) node = copy;
    return has_changed;
  }

  bool is_taken(const std::string& name) const {
    return values_.contains(name) || (parent_ && parent_->is_taken(name));
  }

  std::optional<Quantization> choose(const Candidate& candidate) const {
    const int axis = candidate.depth_axis;
    if (axis < 0 || candidate.has_other_use) return {};
    if (!candidate.is_multiplied && candidate.matrix.shape()[1 - axis] < kFewestTableRows)
      return {};
    // A row of a table reaches the model as it is, with no sum to even out its errors.
    const DType element = candidate.is_looked_up ? DType::kUInt8 : element_;
    return Quantization::choose(candidate.matrix, axis, element);
  }

  bool replace_candidates() {
    std::unordered_set<std::string_view> replaced;
    std::vector<NodePtr> widenings;
    for (const Candidate& candidate : candidates_) {
      const NodePtr node = widening_node(candidate.name);
      if (is_taken(node->inputs[0]) || is_taken(node->inputs[1])) continue;
      const std::optional<Quantization> how = choose(candidate);
      if (!how) continue;
      const auto round = [how, matrix = candidate.matrix] { return how->apply(matrix); };
      graph_.initializers.push_back({node->inputs[0], lazy_tensor(how->packed(), round)});
      graph_.initializers.push_back({node->inputs[1], how->to_tensor()});
      widenings.push_back(node);
      replaced.insert(candidate.name);
    }
    const auto is_replaced = [&](const auto& value) { return replaced.contains(value.name); };
    std::erase_if(graph_.initializers, is_replaced);
    std::erase_if(graph_.inputs, is_replaced);
    std::erase_if(graph_.nodes, [&](const NodePtr& node) {
      return node->outputs.size() == 1 && replaced.contains(node->outputs[0]);
    });
    graph_.nodes.insert(graph_.nodes.begin(), widenings.begin(), widenings.end());
    return !widenings.empty();
  }

  SourceGraph& graph_;
  const DType element_;
  const GraphQuantizer* parent_;
  std::deque<Candidate> candidates_;
  std::unordered_map<std::string, Alias> values_;  // All that this graph defines.
};

}  // namespace

void quantize_weights(SourceGraph& graph, DType element) {
  GraphQuantizer(graph, element, nullptr).run();
}

}  // namespace oarlock
