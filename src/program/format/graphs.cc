#include "program/format/graphs.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "program/format/operation.h"
#include "program/limits.h"

namespace oarlock::format {
namespace {

std::string_view name_of(TypeKind kind) {
  return kind == TypeKind::kAny ? "any" : kind == TypeKind::kTensor ? "tensor" : "sequence";
}

Message encode_type(const DeclaredType& type) {
  Message message;
  message.bytes(1, name_of(type.kind));
  if (type.optional) message.integer(2, 1);
  if (type.dtype != DType::kUnknown) message.bytes(3, oarlock::name_of(type.dtype));
  if (type.ranked) message.integer(4, 1);
  for (const auto& [size, name] : type.shape)
    message.message(5, Message().integer(1, std::max<int64_t>(size, -1)).bytes(2, name));
  return message;
}

DeclaredDim decode_dim(std::string_view bytes) {
  DeclaredDim dim;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: dim.size = std::max<int64_t>(field.integer(), -1); break;
      case 2: dim.name = field.bytes(); break;
      default: fail_unknown_field(field, "Dim");
        // clang-format on
    }
  }
  return dim;
}

DeclaredType decode_type(std::string_view bytes) {
  DeclaredType type;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: type.kind = read_name(field, "kind of value", TypeKind::kSequence, name_of); break;
      case 2: type.optional = field.integer() != 0; break;
      case 3: type.dtype = read_dtype(field); break;
      case 4: type.ranked = field.integer() != 0; break;
      case 5: type.shape.push_back(decode_dim(field.bytes())); break;
      default: fail_unknown_field(field, "Type");
        // clang-format on
    }
  }
  if (!type.ranked && !type.shape.empty()) fail_malformed("a type has sizes but no rank");
  return type;
}

Message encode_node(const SourceNode& node, TensorWriter& tensors, bool is_rare) {
  Message message;
  message.bytes(1, node.name).bytes(2, node.domain).bytes(3, node.op_type).integer(4, node.opset);
  for (const std::string& input : node.inputs) message.bytes(5, input);
  for (const std::string& output : node.outputs) message.bytes(6, output);
  message.bytes(7, encode_attributes(node.attributes));
  for (const auto& [name, tensor] : node.tensors)
    message.message(8, Message().bytes(1, name).integer(2, tensors.add(tensor, is_rare)));
  for (const auto& [name, graph] : node.graphs)
    message.message(9, Message().bytes(1, name).message(2, encode_graph(*graph, tensors, is_rare)));
  for (const auto& [name, type] : node.types)
    message.message(10, Message().bytes(1, name).message(2, encode_type(type)));
  return message;
}

using Captures = std::set<std::string>;

// Adds to `captures` the names that the graph takes from those around it.
void check_names(const SourceGraph& graph, Captures& captures) {
  std::unordered_set<std::string_view> defined;
  std::unordered_set<std::string_view> captured;
  const auto define = [&](std::unordered_set<std::string_view>& names, const std::string& name) {
    if (!name.empty() && (!names.insert(name).second || captured.contains(name)))
      fail_malformed(fmt::format("the value '{}' is defined twice, or too late", name));
  };
  const auto use = [&](const std::string& name) {
    if (!name.empty() && !defined.contains(name)) captured.insert(name);
  };
  std::unordered_set<std::string_view> initializers;
  for (const Declaration& input : graph.inputs) define(defined, input.name);
  for (const Initializer& initializer : graph.initializers) define(initializers, initializer.name);
  defined.merge(initializers);
  for (const auto& node : graph.nodes) {
    std::ranges::for_each(node->inputs, use);
    std::ranges::for_each(node->captures, use);
    for (const std::string& output : node->outputs) define(defined, output);
  }
  for (const Declaration& output : graph.outputs) {
    if (output.name.empty()) fail_malformed("an output has no name");
    use(output.name);
  }
  for (const std::string_view name : captured) captures.emplace(name);
}

class GraphDecoder {
 public:
  explicit GraphDecoder(const TensorReader& tensors) : tensors_(tensors) {}

  std::shared_ptr<const SourceGraph> graph(std::string_view bytes, int depth,
                                           Captures& captures) const {
    if (depth > limits::kDeepestNesting) fail_malformed("its graphs are nested too deep");
    const auto graph = std::make_shared<SourceGraph>();
    for (Fields field(bytes); field.next();) {
      switch (field.tag()) {
        // clang-format off
        case 1: graph->inputs.push_back(decode_declaration(field.bytes())); break;
        case 2: graph->outputs.push_back(decode_declaration(field.bytes())); break;
        case 3: graph->initializers.push_back(named_tensor(field)); break;
        case 4: graph->nodes.push_back(node(field.bytes(), depth)); break;
        default: fail_unknown_field(field, "Graph");
          // clang-format on
      }
    }
    check_names(*graph, captures);
    return graph;
  }

 private:
  Initializer named_tensor(const Fields& entry) const {
    auto [name, index] = read_named(entry);
    return {std::move(name), tensors_.at(index)};
  }

  void add_attribute(SourceNode& node, const Fields& entry, int depth, Captures& captures) const {
    const auto [name, value] = read_named(entry);
    if (entry.tag() == 8) {
      node.tensors[name] = tensors_.at(value);
      if (!node.tensors[name].buffer) fail_malformed("an attribute's tensor has no contents");
    } else if (entry.tag() == 9) {
      node.graphs[name] = graph(value.bytes(), depth + 1, captures);
    } else {
      node.types[name] = decode_type(value.bytes());
    }
  }

  std::shared_ptr<const SourceNode> node(std::string_view bytes, int depth) const {
    const auto node = std::make_shared<SourceNode>();
    Captures captures;
    for (Fields field(bytes); field.next();) {
      switch (field.tag()) {
        // clang-format off
        case 1: node->name = field.bytes(); break;
        case 2: node->domain = field.bytes(); break;
        case 3: node->op_type = field.bytes(); break;
        case 4: node->opset = read_index(field); break;
        case 5: node->inputs.emplace_back(field.bytes()); break;
        case 6: node->outputs.emplace_back(field.bytes()); break;
        case 7: node->attributes = decode_attributes(field.bytes()); break;
        case 8: case 9: case 10: add_attribute(*node, field, depth, captures); break;
        default: fail_unknown_field(field, "Node");
          // clang-format on
      }
    }
    if (node->op_type.empty() || node->opset < 1) fail_malformed("a node has no operator");
    node->captures.assign(captures.begin(), captures.end());
    return node;
  }

  const TensorReader& tensors_;
};

}  // namespace

Message encode_declaration(const Declaration& declaration) {
  return Message().bytes(1, declaration.name).message(2, encode_type(declaration.type));
}

Declaration decode_declaration(std::string_view bytes) {
  Declaration declaration;
  for (Fields field(bytes); field.next();) {
    switch (field.tag()) {
      // clang-format off
      case 1: declaration.name = field.bytes(); break;
      case 2: declaration.type = decode_type(field.bytes()); break;
      default: fail_unknown_field(field, "Declaration");
        // clang-format on
    }
  }
  return declaration;
}

Message encode_graph(const SourceGraph& graph, TensorWriter& tensors, bool is_rare) {
  Message message;
  for (const Declaration& input : graph.inputs) message.message(1, encode_declaration(input));
  for (const Declaration& output : graph.outputs) message.message(2, encode_declaration(output));
  for (const auto& [name, tensor] : graph.initializers)
    message.message(3, Message().bytes(1, name).integer(2, tensors.add(tensor, is_rare)));
  for (const auto& node : graph.nodes) message.message(4, encode_node(*node, tensors, is_rare));
  return message;
}

std::shared_ptr<const SourceGraph> decode_graph(std::string_view bytes,
                                                const TensorReader& tensors) {
  Captures captures;
  auto graph = GraphDecoder(tensors).graph(bytes, 0, captures);
  if (!captures.empty())
    fail_malformed(fmt::format("nothing defines the value '{}'", *captures.begin()));
  return graph;
}

}  // namespace oarlock::format
