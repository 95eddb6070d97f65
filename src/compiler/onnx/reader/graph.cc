#include "compiler/onnx/reader/graph.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <utility>

#include "compiler/onnx/reader/order.h"
#include "compiler/onnx/reader/tensors.h"
#include "compiler/onnx/reader/wire.h"
#include "program/limits.h"

namespace oarlock::onnx {
namespace {

using limits::kDeepestNesting;
using limits::kMostNodes;

// Functions that call each other twice over grow exponentially, so what inlining reads is bounded.
// A node counts for what it takes in memory, which allows about a million of them.
constexpr size_t kInliningBudget = size_t{1} << 30;
constexpr size_t kBytesPerNode = 1024;

// Where a node is read: in the model's own graphs, or in a function's body for one call of it.
struct Scope {
  const FunctionMessage* function = nullptr;
  const NodeMessage* call = nullptr;
  const Scope* caller = nullptr;
  std::string node_prefix;
  std::string value_prefix;
  // The function's parameters, as the caller names them. An omitted input is empty.
  std::unordered_map<std::string_view, std::string> arguments;

  std::string value_name(std::string_view name) const {
    if (!function || name.empty()) return std::string(name);
    const auto argument = arguments.find(name);
    return argument != arguments.end() ? argument->second : value_prefix + std::string(name);
  }

  // What a copy takes.
  size_t bytes() const {
    size_t total = node_prefix.size() + value_prefix.size();
    for (const auto& entry : arguments) total += sizeof(entry) + entry.second.size();
    return total;
  }
};

// An attribute, and the scope in which the names in its subgraph mean something.
struct BoundAttribute {
  const AttributeMessage* attribute;
  const Scope* scope;
};

Views nodes_of_subgraphs(const NodeMessage& node) {
  Views nodes;
  for (const AttributeMessage& attribute : node.attributes) {
    if (!attribute.reference.empty()) continue;
    const AttributeValue value = parse_attribute(attribute.whole);
    if (value.kind != AttributeValue::kGraph) continue;
    for (Fields field(value.bytes); field.next();) {
      if (field.tag() == 1) nodes.push_back(field.bytes());
    }
  }
  return nodes;
}

Declaration read_declaration(std::string_view message) {
  Declaration declaration;
  try {
    for (Fields field(message); field.next();) {
      if (field.tag() == 1) declaration.name = field.bytes();
      if (field.tag() == 2) declaration.type = read_type(field.bytes());
    }
  } catch (const Error& error) {
    throw error.within(fmt::format("value '{}'", declaration.name));
  }
  return declaration;
}

// Some tools write an initializer twice. The last one counts, as in ONNX Runtime.
void drop_superseded(std::vector<Initializer>& initializers) {
  std::unordered_map<std::string, size_t> remaining;
  for (const Initializer& initializer : initializers) ++remaining[initializer.name];
  std::erase_if(initializers,
                [&](const Initializer& entry) { return --remaining[entry.name] > 0; });
}

class GraphReader {
 public:
  GraphReader(const ModelMessage& model, Storage& storage)
      : model_(model), storage_(storage), budget_(kInliningBudget + storage.bytes().size()) {}

  NamedGraph read() {
    Strings captures;
    NamedGraph main = read_graph(*model_.graph, Scope{}, 0, captures);
    make_names_unique();
    return main;
  }

 private:
  // The scope is a copy, in which the graph's own names hide the function's parameters.
  NamedGraph read_graph(std::string_view message, Scope scope, int depth, Strings& captures) {
    charge(scope.bytes());
    const auto graph = std::make_shared<SourceGraph>();
    std::string name;
    Views nodes;
    for (Fields field(message); field.next();) {
      if (field.tag() == 1) nodes.push_back(field.bytes());
      if (field.tag() == 2) name = field.bytes();
      if (field.tag() == 5)
        graph->initializers.push_back(read_initializer(field.bytes(), storage_));
      if (field.tag() == 11) graph->inputs.push_back(read_declaration(field.bytes()));
      if (field.tag() == 12) graph->outputs.push_back(read_declaration(field.bytes()));
      if (field.tag() == 15) {
        graph->initializers.push_back(read_sparse_tensor(field.bytes(), storage_, made_dense_));
      }
    }
    drop_superseded(graph->initializers);
    const auto define = [&](std::string& local) {
      scope.arguments.erase(local);
      local = value_name(local, scope);
    };
    for (Declaration& input : graph->inputs) define(input.name);
    for (Initializer& initializer : graph->initializers) define(initializer.name);
    for (Declaration& output : graph->outputs) output.name = value_name(output.name, scope);

    add_nodes(nodes, scope, depth, *graph);
    std::ranges::move(put_in_order(*graph, depth > 0), std::back_inserter(captures));
    return {graph, std::move(name)};
  }

  // The main graph's nodes are numbered as in the file, and all others after them.
  void add_nodes(const Views& nodes, const Scope& scope, int depth, SourceGraph& graph) {
    if (depth > kDeepestNesting) {
      fail(ErrorKind::kModel, "subgraphs and functions are nested more than {} deep",
           kDeepestNesting);
    }
    size_t index = std::exchange(next_index_, next_index_ + nodes.size());
    if (next_index_ > kMostNodes)
      fail(ErrorKind::kModel, "the graph is too large: the limit is {} nodes", kMostNodes);
    for (const std::string_view bytes : nodes) {
      if (scope.function) charge(bytes.size() + scope.node_prefix.size() + kBytesPerNode);
      const NodeMessage message = parse_node(bytes);
      if (const FunctionMessage* function = function_called_by(message)) {
        inline_call(*function, message, index++, scope, depth, graph);
      } else {
        add_node(message, index++, scope, depth, graph);
      }
    }
  }

  const FunctionMessage* function_called_by(const NodeMessage& node) const {
    const auto found = model_.functions.find({node.domain, node.op_type, node.overload});
    return found == model_.functions.end() ? nullptr : &found->second;
  }

  // The nodes that a call reads, or some number above the limit, so that a file is refused before
  // anything is inlined. Recursion, depth and graphs that are passed to a call are left to
  // inlining.
  size_t expansion_of(const FunctionMessage& function, int depth) {
    const auto [known, is_new] = expansions_.try_emplace(&function, 0);
    if (!is_new) return known->second;
    const size_t count = expansion_of(function.nodes, depth);
    return expansions_[&function] = count;
  }

  size_t expansion_of(const Views& nodes, int depth) {
    if (depth > kDeepestNesting) return 0;
    size_t count = nodes.size();
    for (size_t i = 0; i < nodes.size() && count <= kMostNodes; ++i) {
      const NodeMessage node = parse_node(nodes[i]);
      const FunctionMessage* callee = function_called_by(node);
      count += callee ? expansion_of(*callee, depth + 1)
                      : expansion_of(nodes_of_subgraphs(node), depth + 1);
    }
    return count;
  }

  static std::string node_name(const NodeMessage& message, size_t index, const Scope& scope) {
    if (!message.name.empty()) return scope.node_prefix + std::string(message.name);
    return fmt::format("{}{}#{}", scope.node_prefix, message.op_type, index);
  }

  SourceNode& add_node(const NodeMessage& message, size_t index, const Scope& scope, int depth,
                       SourceGraph& graph) {
    const auto node = std::make_shared<SourceNode>();
    graph.nodes.push_back(node);
    nodes_.emplace_back(node, index);
    node->name = node_name(message, index, scope);
    node->domain = message.domain;
    node->op_type = message.op_type;
    if (node->op_type.empty()) fail(ErrorKind::kModel, "node '{}' has no operator", node->name);
    node->opset = opset_of(node->domain, scope);
    for (const auto input : message.inputs) node->inputs.push_back(value_name(input, scope));
    for (const auto output : message.outputs) node->outputs.push_back(value_name(output, scope));
    try {
      for (const AttributeMessage& attribute : message.attributes) {
        const BoundAttribute bound = bind(attribute, scope);
        if (!bound.attribute) continue;
        if (bound.attribute != &attribute) charge(bound.attribute->whole.size());
        set_attribute(*node, std::string(attribute.name), bound, depth);
      }
    } catch (const Error& error) {
      throw error.within(fmt::format("node '{}'", node->name));
    }
    std::ranges::sort(node->captures);
    node->captures.erase(std::unique(node->captures.begin(), node->captures.end()),
                         node->captures.end());
    return *node;
  }

  // Follows references out through the calls. The attribute is null if it is left unset.
  BoundAttribute bind(const AttributeMessage& attribute, const Scope& scope) {
    if (attribute.reference.empty()) return {&attribute, &scope};
    if (!scope.function) {
      fail(ErrorKind::kModel, "attribute '{}' refers to '{}' outside any function", attribute.name,
           attribute.reference);
    }
    if (const AttributeMessage* given =
            find_attribute(scope.call->attributes, attribute.reference)) {
      if (const BoundAttribute bound = bind(*given, *scope.caller); bound.attribute) return bound;
    }
    return {find_attribute(scope.function->defaults, attribute.reference), &scope};
  }

  // Of several with that name, the first counts. Null if there is none.
  const AttributeMessage* find_attribute(std::span<const AttributeMessage> attributes,
                                         std::string_view name) {
    charge(attributes.size() * name.size());
    const auto found = std::ranges::find(attributes, name, &AttributeMessage::name);
    return found == attributes.end() ? nullptr : &*found;
  }

  std::string value_name(std::string_view name, const Scope& scope) {
    std::string renamed = scope.value_name(name);
    if (scope.function) charge(renamed.size());
    return renamed;
  }

  int opset_of(const std::string& domain, const Scope& scope) const {
    for (const Opsets* opsets :
         {scope.function ? &scope.function->opsets : nullptr, &model_.opsets}) {
      if (opsets && opsets->contains(domain) && opsets->at(domain) > 0) return opsets->at(domain);
    }
    // Tools often forget to import a vendor's domain, which has only ever had one version.
    if (!domain.empty()) return 1;
    fail(ErrorKind::kModel,
         "no opset is declared for the default domain, so the operators' meaning is unknown; if "
         "the file is cut off, download or export it again");
  }

  void set_attribute(SourceNode& node, const std::string& name, BoundAttribute bound, int depth) {
    AttributeValue value = parse_attribute(bound.attribute->whole);
    using enum AttributeValue::Kind;
    switch (value.kind) {
      case kFloat:
        return node.attributes.set(name, value.number);
      case kInt:
        return node.attributes.set(name, value.integer);
      case kString:
        return node.attributes.set(name, std::string(value.bytes));
      case kFloats:
        return node.attributes.set(name, std::move(value.numbers));
      case kUndefined:
      case kInts:
        return node.attributes.set(name, std::move(value.integers));
      case kStrings:
        return node.attributes.set(name, std::move(value.strings));
      case kTensor:
        node.tensors[name] = read_tensor(value.bytes, storage_).tensor;
        return;
      case kSparseTensor:
        node.tensors[name] = read_sparse_tensor(value.bytes, storage_, made_dense_).tensor;
        return;
      case kGraph:
        node.graphs[name] = read_graph(value.bytes, *bound.scope, depth + 1, node.captures).graph;
        return;
      case kType:
        node.types[name] = read_type(value.bytes);
        return;
      default:
        // No operator takes a list of tensors, graphs or types. The name is kept, so that the node
        // is reported along with the other unsupported ones.
        node.types[name] = {};
    }
  }

  void inline_call(const FunctionMessage& function, const NodeMessage& call, size_t index,
                   const Scope& caller, int depth, SourceGraph& graph) {
    const std::string name = node_name(call, index, caller);
    for (const Scope* outer = &caller; outer; outer = outer->caller) {
      if (outer->function == &function) {
        fail(ErrorKind::kModel, "the function '{}' is recursive, at node '{}'", call.op_type, name);
      }
    }
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      fail(ErrorKind::kModel, "node '{}' has more inputs or outputs than its function '{}'", name,
           call.op_type);
    }
    if (expansion_of(function, depth) > kMostNodes) {
      fail(ErrorKind::kModel,
           "the function '{}' expands to too large a graph at node '{}': the limit is {} nodes",
           call.op_type, name, kMostNodes);
    }
    charge((function.inputs.size() + function.outputs.size()) * sizeof(std::string));
    Scope scope{&function, &call, &caller, name + "/", fmt::format("{}#{}/", call.op_type, index)};
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      scope.arguments[function.inputs[i]] =
          i < call.inputs.size() ? value_name(call.inputs[i], caller) : "";
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const std::string result = value_name(call.outputs[i], caller);
      if (scope.arguments.emplace(function.outputs[i], result).second) continue;
      // The function passes an input on, or gives one value twice.
      charge(kBytesPerNode);
      const NodeMessage identity{.op_type = "Identity", .inputs = {function.outputs[i]}};
      add_node(identity, next_index_++, scope, depth, graph).outputs = {result};
    }
    add_nodes(function.nodes, scope, depth + 1, graph);
  }

  void charge(size_t bytes) {
    if (bytes > budget_)
      fail(ErrorKind::kModel, "its functions expand to too large a graph: the limit is {} GiB",
           kInliningBudget >> 30);
    budget_ -= bytes;
  }

  void make_names_unique() {
    std::unordered_map<std::string, size_t> counts;
    for (const auto& entry : nodes_) ++counts[entry.first->name];
    for (const auto& [node, index] : nodes_) {
      if (counts[node->name] == 1) continue;
      node->name = fmt::format("{}#{}", node->op_type, index);
      while (!counts.emplace(node->name, 1).second) node->name += '_';
    }
  }

  const ModelMessage& model_;
  Storage& storage_;
  size_t budget_;
  size_t made_dense_ = 0;
  std::unordered_map<const FunctionMessage*, size_t> expansions_;
  size_t next_index_ = 0;
  std::vector<std::pair<std::shared_ptr<SourceNode>, size_t>> nodes_;  // Each with its number.
};

}  // namespace

NamedGraph read_main_graph(const ModelMessage& model, Storage& storage) {
  return GraphReader(model, storage).read();
}

}  // namespace oarlock::onnx
