#include "cli/dot.h"

#include <map>
#include <unordered_map>

#include "api/kernel_graph.h"
#include "cli/placement.h"
#include "program/program.h"

namespace oarlock::cli {
namespace {

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') result += '\\';
    result += c == '\n' ? 'n' : c;
  }
  return result + '"';
}

constexpr std::string_view kValueStyle = ", shape=ellipse";
// Pale enough for black text, and the host's is grey.
constexpr std::string_view kColours[] = {"#e0e0e0", "#a6cee3", "#b2df8a", "#fdbf6f",
                                         "#cab2d6", "#fb9a99", "#ffff99"};

std::string device_style(int32_t device) {
  return fmt::format(", style=filled, fillcolor=\"{}\"", kColours[device % std::size(kColours)]);
}

std::string vertex_line(int index, std::string_view title, std::string_view detail,
                        std::string_view style) {
  return fmt::format("  n{} [label={}{}];\n", index,
                     in_quotes(fmt::format("{}\n{}", title, detail)), style);
}

std::string digraph(std::string_view vertices, std::string_view edges) {
  return fmt::format("digraph model {{\n  node [shape=box];\n{}{}}}\n", vertices, edges);
}

// Which vertex gives each value of a graph.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_map<std::string_view, int> producers;
};

class DotWriter {
 public:
  explicit DotWriter(const PlacementReport& report) : report_(report) {
    for (const Placement::Node& node : report.placement.nodes) devices_[node.name] = node.device;
    for (const Placement::Copy& copy : report.placement.copies) copies_.emplace(copy.value, &copy);
  }

  std::string write(const SourceGraph& graph) {
    add_graph(graph, nullptr);
    return digraph(vertices_, edges_);
  }

 private:
  int add_vertex(std::string_view title, std::string_view detail, std::string_view style) {
    vertices_ += vertex_line(count_, title, detail, style);
    return count_++;
  }

  std::string edge_style(std::string_view value, const SourceNode* reader) const {
    std::string label(value);
    const auto device = reader ? devices_.find(reader->name) : devices_.end();
    const auto [first, last] = copies_.equal_range(value);
    for (auto entry = first; entry != last && device != devices_.end(); ++entry) {
      const Placement::Copy& copy = *entry->second;
      if (copy.target != device->second &&
          !copy.reason.ends_with(fmt::format("'{}'", reader->name)))
        continue;
      label += fmt::format("\ncopy {} to {}: {}\n{}", report_.devices[copy.source],
                           report_.devices[copy.target], size_text(copy), copy.reason);
    }
    return "label=" + in_quotes(label) +
           (label.size() > value.size() ? ", color=red, penwidth=2" : "");
  }

  int add_operator(const SourceNode& node) {
    const auto found = devices_.find(node.name);
    if (found == devices_.end()) return add_vertex(node.op_type, node.name, "");
    return add_vertex(node.op_type,
                      fmt::format("{}\n{}", node.name, report_.devices[found->second]),
                      device_style(found->second));
  }

  void add_edge(const Scope* scope, std::string_view value, int target,
                const SourceNode* reader = nullptr) {
    for (; scope && !value.empty(); scope = scope->outer) {
      const auto found = scope->producers.find(value);
      if (found == scope->producers.end()) continue;
      edges_ +=
          fmt::format("  n{} -> n{} [{}];\n", found->second, target, edge_style(value, reader));
      return;
    }
  }

  // Gives the vertices of its outputs.
  std::vector<int> add_graph(const SourceGraph& graph, const Scope* outer) {
    Scope scope{outer};
    for (const auto& [name, type] : graph.inputs) {
      scope.producers[name] = add_vertex(name, to_string(type), kValueStyle);
    }
    for (const auto& node : graph.nodes) add_node(*node, scope);
    std::vector<int> outputs;
    for (const auto& [name, type] : graph.outputs) {
      add_edge(&scope, name, outputs.emplace_back(add_vertex(name, to_string(type), kValueStyle)));
    }
    return outputs;
  }

  void add_node(const SourceNode& node, Scope& scope) {
    const int vertex = add_operator(node);
    for (const std::string& input : node.inputs) add_edge(&scope, input, vertex, &node);
    for (const auto& [attribute, body] : node.graphs) {
      vertices_ += fmt::format("  subgraph cluster_{} {{\n  label={};\n", count_++,
                               in_quotes(fmt::format("{}: {}", node.name, attribute)));
      for (const int output : add_graph(*body, &scope)) {
        edges_ += fmt::format("  n{} -> n{} [style=dashed];\n", output, vertex);
      }
      vertices_ += "  }\n";
    }
    for (const std::string& output : node.outputs) scope.producers[output] = vertex;
  }

  const PlacementReport& report_;
  std::unordered_map<std::string_view, int32_t> devices_;
  std::multimap<std::string_view, const Placement::Copy*> copies_;
  // Edges come last: one inside a cluster would draw its outer end into the cluster.
  std::string vertices_;
  std::string edges_;
  int count_ = 0;
};

}  // namespace

std::string to_dot(const SourceGraph& graph, const PlacementReport& report) {
  return DotWriter(report).write(graph);
}

std::string to_dot(const Program& program) {
  const std::vector<KernelVertex> graph = kernel_graph(program);
  std::string vertices;
  std::string edges;
  for (int index = 0; index < std::ssize(graph); ++index) {
    const auto& [title, type, nodes, device, inputs, control] = graph[index];
    std::string detail = nodes.empty() ? "" : nodes[0];
    if (nodes.size() > 1) detail += fmt::format(" (+{})", nodes.size() - 1);
    if (device == KernelVertex::kNone) {
      vertices += vertex_line(index, title, type, kValueStyle);
    } else if (spans_devices(program)) {
      vertices += vertex_line(index, title, fmt::format("{}\n{}", detail, program.devices[device]),
                              device_style(device));
    } else {
      vertices += vertex_line(index, title, detail, "");
    }
    for (const int32_t input : inputs)
      edges +=
          fmt::format("  n{} -> n{} [label={}];\n", input, index, in_quotes(graph[input].type));
    if (control != KernelVertex::kNone && (inputs.empty() || inputs.back() < control))
      edges += fmt::format("  n{} -> n{} [style=dashed];\n", control, index);
  }
  return digraph(vertices, edges);
}

}  // namespace oarlock::cli
