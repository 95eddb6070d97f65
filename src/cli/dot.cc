#include "cli/dot.h"

#include <unordered_map>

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

// Which vertex gives each value of a graph.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_map<std::string_view, int> producers;
};

class DotWriter {
 public:
  std::string write(const SourceGraph& graph) {
    add_graph(graph, nullptr);
    return fmt::format("digraph model {{\n  node [shape=box];\n{}{}}}\n", vertices_, edges_);
  }

 private:
  int add_vertex(std::string_view title, std::string_view detail, bool is_value) {
    vertices_ += fmt::format("  n{} [label={}{}];\n", count_,
                             in_quotes(fmt::format("{}\n{}", title, detail)),
                             is_value ? ", shape=ellipse" : "");
    return count_++;
  }

  void add_edge(const Scope* scope, std::string_view value, int target) {
    for (; scope && !value.empty(); scope = scope->outer) {
      const auto found = scope->producers.find(value);
      if (found == scope->producers.end()) continue;
      edges_ += fmt::format("  n{} -> n{} [label={}];\n", found->second, target, in_quotes(value));
      return;
    }
  }

  // Gives the vertices of its outputs.
  std::vector<int> add_graph(const SourceGraph& graph, const Scope* outer) {
    Scope scope{outer};
    for (const auto& [name, type] : graph.inputs) {
      scope.producers[name] = add_vertex(name, to_string(type), true);
    }
    for (const auto& node : graph.nodes) add_node(*node, scope);
    std::vector<int> outputs;
    for (const auto& [name, type] : graph.outputs) {
      add_edge(&scope, name, outputs.emplace_back(add_vertex(name, to_string(type), true)));
    }
    return outputs;
  }

  void add_node(const SourceNode& node, Scope& scope) {
    const int vertex = add_vertex(node.op_type, node.name, false);
    for (const std::string& input : node.inputs) add_edge(&scope, input, vertex);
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

  // Edges come last: one inside a cluster would draw its outer end into the cluster.
  std::string vertices_;
  std::string edges_;
  int count_ = 0;
};

}  // namespace

std::string to_dot(const SourceGraph& graph) { return DotWriter().write(graph); }

}  // namespace oarlock::cli
