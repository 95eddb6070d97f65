#include "compiler/onnx/importer.h"

#include <algorithm>

#include "compiler/onnx/operators.h"

namespace oarlock::onnx {
namespace {

using Specializable = std::unordered_set<Val>;

// Sizes that are the same Dim get the same name, which a deferred function may rely on.
DeclaredType declare(const Type& type) {
  DeclaredType declared{type.kind, type.optional, type.dtype, type.ranked, {}};
  for (const Dim& size : type.shape) {
    const Digest digest = size.digest();
    declared.shape.push_back(
        size.is_constant() ? DeclaredDim{size.constant(), ""}
                           : DeclaredDim{-1, fmt::format("{:x}:{:x}", digest.high, digest.low)});
  }
  return declared;
}

// Imports one graph. Nested graphs get importers of their own, which see this one's names.
class GraphImporter {
 public:
  GraphImporter(Builder& builder, const SourceGraph& graph, const GraphImporter* parent,
                const Specializable& specializable)
      : b_(builder), graph_(graph), parent_(parent), specializable_(specializable) {}

  Vals run(const Vals& arguments) {
    bind_inputs(arguments);
    const ir::Origins outer_origins = b_.origins;
    for (const auto& node : graph_.nodes) {
      if (depends_on_deferred(*node) || !try_lower(*node)) {
        deferred_.push_back(node);
        deferred_names_.insert(node->outputs.begin(), node->outputs.end());
        deferred_names_.erase("");
      }
    }
    if (!deferred_.empty()) defer();
    b_.origins = outer_origins;
    Vals outputs;
    for (const Declaration& output : graph_.outputs) outputs.push_back(find(output.name));
    return outputs;
  }

 private:
  void bind_inputs(const Vals& arguments) {
    for (const Initializer& initializer : graph_.initializers) {
      values_[initializer.name] = b_.module().constant(initializer.tensor, initializer.name);
    }
    if (arguments.size() > graph_.inputs.size()) {
      fail(ErrorKind::kModel, "the subgraph takes {} inputs, but is given {}", graph_.inputs.size(),
           arguments.size());
    }
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const std::string& name = graph_.inputs[i].name;
      if (i < arguments.size() && arguments[i]) values_[name] = arguments[i];
      if (!values_.contains(name))
        fail(ErrorKind::kModel, "the subgraph's input '{}' is given no value", name);
    }
  }

  Val find(const std::string& name) const {
    for (const GraphImporter* scope = this; scope; scope = scope->parent_) {
      const auto found = scope->values_.find(name);
      if (found != scope->values_.end()) return found->second;
    }
    fail(ErrorKind::kModel, "nothing defines the value '{}'", name);
  }

  bool depends_on_deferred(const SourceNode& node) const {
    const auto is_deferred = [&](const std::string& name) {
      return deferred_names_.contains(name);
    };
    return !deferred_names_.empty() && (std::ranges::any_of(node.inputs, is_deferred) ||
                                        std::ranges::any_of(node.captures, is_deferred));
  }

  void attribute_to(const SourceNode& node) {
    std::vector<std::string>& names = b_.module().source_names;
    b_.origins = {static_cast<int32_t>(names.size())};
    names.push_back(node.name);
  }

  bool try_lower(const SourceNode& node) {
    try {
      lower(node);
      return true;
    } catch (const NotKnownYet& unknown) {
      if (specializable_.contains(unknown.value)) throw;
      return false;
    } catch (const Error& error) {
      // A bad value met while folding constants is the model's fault.
      const ErrorKind kind = error.kind() == ErrorKind::kInput ? ErrorKind::kModel : error.kind();
      fail(kind, "node '{}' ({}): {}", node.name, node.op_type, error.what());
    }
  }

  void lower(const SourceNode& node) {
    const OperatorRow* row = find_operator(node.domain, node.op_type);
    if (!row) fail(ErrorKind::kModel, "this operator is not supported");
    Vals inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? nullptr : find(name));
    const auto import_subgraph = [this](Builder& inner, const SourceGraph& graph,
                                        const Vals& arguments) {
      return GraphImporter(inner, graph, this, specializable_).run(arguments);
    };
    attribute_to(node);
    NodeContext context(b_, node, std::move(inputs), import_subgraph);
    const Vals outputs = row->lower(context);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= outputs.size() || !outputs[i]) {
        fail(ErrorKind::kModel, "the operator has no output {} to give as '{}'", i,
             node.outputs[i]);
      }
      values_[node.outputs[i]] = outputs[i];
    }
  }

  void defer() {
    auto graph = std::make_shared<SourceGraph>();
    Vals arguments;
    std::unordered_set<std::string_view> passed;
    const auto pass = [&](const std::string& name) {
      if (name.empty() || deferred_names_.contains(name) || !passed.insert(name).second) return;
      Val value = find(name);
      if (value->constant) {
        value->constant->baked = true;
        graph->initializers.push_back({name, value->constant->tensor});
      } else if (value->is_static) {
        graph->initializers.push_back({name, b_.module().evaluate(value)});
      } else {
        graph->inputs.push_back({name, declare(value->type)});
        arguments.push_back(value);
      }
    };
    for (const auto& node : deferred_) {
      std::ranges::for_each(node->inputs, pass);
      std::ranges::for_each(node->captures, pass);
    }
    std::vector<std::string_view> output_names;
    for (const Declaration& output : graph_.outputs) {
      if (deferred_names_.erase(output.name) == 0) continue;
      graph->outputs.push_back(output);
      output_names.emplace_back(output.name);
    }
    attribute_to(*deferred_.front());
    graph->nodes = std::move(deferred_);
    const Vals results = b_.defer(std::move(graph), std::move(arguments));
    for (size_t i = 0; i < results.size(); ++i) values_[output_names[i]] = results[i];
  }

  Builder& b_;
  const SourceGraph& graph_;
  const GraphImporter* parent_;
  const Specializable& specializable_;
  std::unordered_map<std::string_view, Val> values_;
  std::vector<std::shared_ptr<const SourceNode>> deferred_;
  std::unordered_set<std::string_view> deferred_names_;
};

}  // namespace

Vals import_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                  const Specializable& specializable) {
  return GraphImporter(builder, graph, nullptr, specializable).run(arguments);
}

}  // namespace oarlock::onnx
