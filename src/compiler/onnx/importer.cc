#include "compiler/onnx/importer.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/folding.h"
#include "compiler/onnx/custom.h"
#include "compiler/onnx/operators.h"

namespace oarlock::onnx {
namespace {

using Names = std::unordered_set<std::string_view>;
using NodePtr = std::shared_ptr<const SourceNode>;
using Nodes = std::span<const NodePtr>;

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

NodePtr constant_node(const std::string& name, const Tensor& value) {
  auto node = std::make_shared<SourceNode>();
  node->name = "Constant#" + name;
  node->op_type = "Constant";
  node->opset = 1;
  node->outputs = {name};
  node->tensors.emplace("value", value);
  return node;
}

// Imports one graph. Nested graphs get importers of their own, which see this one's names.
class GraphImporter {
 public:
  GraphImporter(Builder& builder, const SourceGraph& graph, const CustomInferences& custom,
                const GraphImporter* parent, Specializer* specializer)
      : b_(builder), graph_(graph), custom_(custom), parent_(parent), specializer_(specializer) {}

  Vals run(const Vals& arguments) {
    bind_inputs(arguments);
    const ir::Origins outer_origins = b_.origins;
    const int32_t outer_marker = b_.on_device;
    for (const auto& node : graph_.nodes) {
      if (depends_on_deferred(*node) || !try_lower(*node)) {
        deferred_.push_back(node);
        deferred_names_.insert(node->outputs.begin(), node->outputs.end());
        deferred_names_.erase("");
      } else if (gives_only_statics(*node)) {
        ++static_count_;
        for (const std::string& name : node->outputs) static_sources_[name] = &node;
      }
    }
    if (!deferred_.empty()) defer_the_rest();
    b_.origins = outer_origins;
    b_.on_device = outer_marker;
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
      if (i < arguments.size() && arguments[i]) define(name, arguments[i]);
      if (!values_.contains(name))
        fail(ErrorKind::kModel, "the subgraph's input '{}' is given no value", name);
    }
  }

  // Null if nothing defines the name.
  const GraphImporter* scope_of(const std::string& name) const {
    const GraphImporter* scope = this;
    while (scope && !scope->values_.contains(name)) scope = scope->parent_;
    return scope;
  }

  void define(const std::string& name, Val value) {
    values_[name] = value;
    if (!value->name) value->name = &name;
  }

  Val find(const std::string& name) const {
    const GraphImporter* scope = scope_of(name);
    if (!scope) fail(ErrorKind::kModel, "nothing defines the value '{}'", name);
    Val value = scope->values_.at(name);
    return specializer_ ? specializer_->best_known(value) : value;
  }

  bool gives_only_statics(const SourceNode& node) const {
    return std::ranges::all_of(node.outputs, [&](const std::string& name) {
      return name.empty() || values_.at(name)->is_static;
    });
  }

  bool depends_on_deferred(const SourceNode& node) const {
    const auto is_deferred = [&](const std::string& name) {
      return deferred_names_.contains(name);
    };
    return !deferred_names_.empty() && (std::ranges::any_of(node.inputs, is_deferred) ||
                                        std::ranges::any_of(node.captures, is_deferred));
  }

  int32_t attribute_to(const SourceNode& node) {
    ir::Module& module = b_.module();
    b_.origins = {static_cast<int32_t>(module.source_names.size())};
    b_.on_device = module.marker_of(node.name);
    module.source_names.push_back(node.name);
    if (module.spans_devices()) module.lowered.push_back({&node, {}});
    return b_.origins[0];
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
    const CustomInference* custom = find_custom(custom_, node);
    if (!row && !custom) fail(ErrorKind::kModel, "this operator is not supported");
    Vals inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? nullptr : find(name));
    const auto import_subgraph = [this](Builder& inner, const SourceGraph& graph,
                                        const Vals& arguments) {
      return GraphImporter(inner, graph, custom_, this, specializer_).run(arguments);
    };
    const int32_t origin = attribute_to(node);
    NodeContext context(b_, node, std::move(inputs), import_subgraph);
    const Vals outputs = custom ? lower_custom(context, *custom) : row->lower(context);
    context.refuse_unasked_inputs();
    if (b_.module().spans_devices()) b_.module().lowered[origin].outputs = outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= outputs.size() || !outputs[i]) {
        fail(ErrorKind::kModel, "the operator has no output {} to give as '{}'", i,
             node.outputs[i]);
      }
      define(node.outputs[i], outputs[i]);
    }
  }

  // The node that computes a static value, if it means the same when it is repeated here.
  const NodePtr* static_source_of(const std::string& name, const Names& taken) const {
    const GraphImporter* scope = scope_of(name);
    const auto found = scope->static_sources_.find(name);
    if (found == scope->static_sources_.end()) return nullptr;
    const SourceNode& node = **found->second;
    bool fits = true;
    const auto check = [&](const std::string& used) {
      fits &= used.empty() ||
              (scope_of(used) == scope->scope_of(used) && !deferred_names_.contains(used));
    };
    for_each_operand(node, check);
    for (const std::string& output : node.outputs) {
      check(output);
      fits &= output.empty() || !taken.contains(output);
    }
    return fits ? found->second : nullptr;
  }

  // Defines a value of ours in a deferred graph. Weights stay initializers, and what is computed
  // from them is computed there again, so that they can still be replaced by name.
  void pass(const std::string& root, SourceGraph& graph, Vals& arguments, Names& known) {
    // A name to define, or a node whose operands have been defined by the time it is on top again.
    std::vector<std::pair<const std::string*, const NodePtr*>> pending{{&root, nullptr}};
    while (!pending.empty()) {
      const auto [name, ready] = pending.back();
      pending.pop_back();
      if (ready) graph.nodes.push_back(*ready);
      if (ready || known.contains(*name)) continue;
      Val value = find(*name);
      if (value->constant && value->constant->name == *name) {
        value->constant->baked |= ir::is_literal(*value);
        graph.initializers.push_back({*name, value->constant->tensor});
      } else if (value->constant && value->constant->name.empty()) {
        graph.nodes.push_back(constant_node(*name, value->constant->tensor));
      } else if (const NodePtr* source = static_source_of(*name, known)) {
        known.insert((*source)->outputs.begin(), (*source)->outputs.end());
        pending.emplace_back(nullptr, source);
        for_each_operand(**source,
                         [&](const std::string& used) { pending.emplace_back(&used, nullptr); });
      } else {
        graph.inputs.push_back({*name, declare(value->type)});
        arguments.push_back(value);
      }
      known.insert(*name);
    }
  }

  // Makes `nodes` one call, which gives those of their outputs that are `wanted`.
  void defer(Nodes nodes, const Names& wanted) {
    auto graph = std::make_shared<SourceGraph>();
    Vals arguments;
    Names known{""};
    std::vector<const std::string*> output_names;
    for (const auto& node : nodes) {
      for_each_operand(*node,
                       [&](const std::string& name) { pass(name, *graph, arguments, known); });
      for (const std::string& name : node->outputs) {
        if (!known.insert(name).second || !wanted.contains(name)) continue;
        graph->outputs.push_back({name, {}});
        output_names.push_back(&name);
      }
    }
    attribute_to(*nodes.front());
    graph->nodes.insert(graph->nodes.end(), nodes.begin(), nodes.end());
    const Vals results = b_.defer(std::move(graph), std::move(arguments));
    for (size_t i = 0; i < results.size(); ++i) define(*output_names[i], results[i]);
  }

  // A long graph that defers again and again would nest as deep as it is long, and be copied at
  // each level. So when a deferred graph gets nowhere, what remains of it becomes two calls.
  void defer_the_rest() {
    constexpr size_t kShortGraph = 128;
    const size_t count = deferred_.size();
    const bool is_stalled = specializer_ && count > kShortGraph &&
                            count > (graph_.nodes.size() - static_count_) / 8 * 7;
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
  const CustomInferences& custom_;
  const GraphImporter* parent_;
  Specializer* specializer_;  // Null unless the graph is a deferred one, or inside one.
  std::unordered_map<std::string_view, Val> values_;
  std::unordered_map<std::string_view, const NodePtr*> static_sources_;  // By output.
  size_t static_count_ = 0;
  std::vector<NodePtr> deferred_;
  Names deferred_names_;
};

}  // namespace

Vals import_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                  const CustomInferences& custom) {
  return GraphImporter(builder, graph, custom, nullptr, nullptr).run(arguments);
}

Vals import_deferred_graph(Builder& builder, const SourceGraph& graph, const Vals& arguments,
                           const CustomInferences& custom, Oracle oracle) {
  Specializer specializer{oracle, {}};
  return GraphImporter(builder, graph, custom, nullptr, &specializer).run(arguments);
}

}  // namespace oarlock::onnx
