#include "compiler/onnx/importer.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/onnx/operators.h"

namespace oarlock::onnx {
namespace {

using Names = std::unordered_set<std::string_view>;
using Nodes = std::span<const std::shared_ptr<const SourceNode>>;

struct Specializer {
  Oracle oracle;
  std::unordered_map<Val, Val> stand_ins;

  Val best_known(Val value) const {
    for (auto found = stand_ins.find(value); found != stand_ins.end();
         found = stand_ins.find(value))
      value = found->second;
    return value;
  }
};

void for_each_operand(const SourceNode& node, FunctionRef<void(const std::string&)> visit) {
  std::ranges::for_each(node.inputs, visit);
  std::ranges::for_each(node.captures, visit);
}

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
                Specializer* specializer)
      : b_(builder), graph_(graph), parent_(parent), specializer_(specializer) {}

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
    if (!deferred_.empty()) defer_the_rest();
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
      if (found == scope->values_.end()) continue;
      return specializer_ ? specializer_->best_known(found->second) : found->second;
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
    while (true) {
      try {
        lower(node);
        return true;
      } catch (const NotKnownYet& unknown) {
        Val stand_in = specializer_ ? specializer_->oracle(unknown.value, unknown.needed) : nullptr;
        if (!stand_in) return false;
        specializer_->stand_ins[unknown.value] = stand_in;
      } catch (const Error& error) {
        // A bad value met while folding constants is the model's fault.
        const ErrorKind kind = error.kind() == ErrorKind::kInput ? ErrorKind::kModel : error.kind();
        fail(kind, "node '{}' ({}): {}", node.name, node.op_type, error.what());
      }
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
      return GraphImporter(inner, graph, this, specializer_).run(arguments);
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

  // One that cannot be computed is left to fail at run time, in a branch that may not be taken.
  const Tensor* try_evaluate(Val value) {
    try {
      return value->is_static ? &b_.module().evaluate(value) : nullptr;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInput) throw;
      return nullptr;
    }
  }

  // Makes `nodes` one call, which gives those of their outputs that are `wanted`.
  void defer(Nodes nodes, const Names& wanted) {
    auto graph = std::make_shared<SourceGraph>();
    Vals arguments;
    Names known{""};
    const auto pass = [&](const std::string& name) {
      if (!known.insert(name).second) return;
      Val value = find(name);
      if (value->constant) {
        value->constant->baked = true;
        graph->initializers.push_back({name, value->constant->tensor});
      } else if (const Tensor* contents = try_evaluate(value)) {
        graph->initializers.push_back({name, *contents});
      } else {
        graph->inputs.push_back({name, declare(value->type)});
        arguments.push_back(value);
      }
    };
    std::vector<std::string_view> output_names;
    for (const auto& node : nodes) {
      for_each_operand(*node, pass);
      for (const std::string& name : node->outputs) {
        if (!known.insert(name).second || !wanted.contains(name)) continue;
        graph->outputs.push_back({name, {}});
        output_names.emplace_back(name);
      }
    }
    attribute_to(*nodes.front());
    graph->nodes.assign(nodes.begin(), nodes.end());
    const Vals results = b_.defer(std::move(graph), std::move(arguments));
    for (size_t i = 0; i < results.size(); ++i) values_[output_names[i]] = results[i];
  }

  // A long graph that defers again and again would nest as deep as it is long, and be copied at
  // each level. So when a deferred graph gets nowhere, what remains of it becomes two calls.
  void defer_the_rest() {
    constexpr size_t kShortGraph = 128;
    const size_t count = deferred_.size();
    const bool is_stalled =
        specializer_ && count > kShortGraph && count > graph_.nodes.size() / 8 * 7;
    Names wanted;
    for (const Declaration& output : graph_.outputs) wanted.insert(output.name);
    const Nodes last = Nodes(deferred_).subspan(is_stalled ? count / 2 : 0);
    if (is_stalled) {
      Names passed_on = wanted;
      for (const auto& node : last)
        for_each_operand(*node, [&](const std::string& name) { passed_on.insert(name); });
      defer(Nodes(deferred_).first(count / 2), passed_on);
    }
    defer(last, wanted);
  }

  Builder& b_;
  const SourceGraph& graph_;
  const GraphImporter* parent_;
  Specializer* specializer_;  // Null unless the graph is a deferred one, or inside one.
  std::unordered_map<std::string_view, Val> values_;
  std::vector<std::shared_ptr<const SourceNode>> deferred_;
  Names deferred_names_;
};

}  // namespace

Vals import_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments) {
  return GraphImporter(builder, graph, nullptr, nullptr).run(arguments);
}

Vals import_deferred_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                           Oracle oracle) {
  Specializer specializer{oracle, {}};
  return GraphImporter(builder, graph, nullptr, &specializer).run(arguments);
}

}  // namespace oarlock::onnx
