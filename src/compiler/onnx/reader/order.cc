#include "compiler/onnx/reader/order.h"

#include <algorithm>
#include <unordered_map>

namespace oarlock::onnx {
namespace {

class Sorter {
 public:
  Sorter(const SourceGraph& graph, bool is_subgraph) : graph_(graph), is_subgraph_(is_subgraph) {
    for (const Declaration& input : graph.inputs) define(input.name, kInput);
    for (const Initializer& initializer : graph.initializers)
      define(initializer.name, kInitializer);
    for (int64_t index = 0; index < std::ssize(graph.nodes); ++index) {
      for (const std::string& output : graph.nodes[index]->outputs) define(output, index);
    }
  }

  // Depth first from each node in file order, with a stack of its own.
  std::vector<std::shared_ptr<const SourceNode>> sort() {
    enum State : uint8_t { kNew, kOpen, kDone };
    std::vector<State> states(graph_.nodes.size(), kNew);
    std::vector<std::shared_ptr<const SourceNode>> sorted;
    for (int64_t root = 0; root < std::ssize(graph_.nodes); ++root) {
      if (states[root] == kNew) stack_.push_back({root});
      while (!stack_.empty()) {
        const auto [index, use] = stack_.back();
        const SourceNode& node = *graph_.nodes[index];
        if (use == node.inputs.size() + node.captures.size()) {
          states[index] = kDone;
          sorted.push_back(graph_.nodes[index]);
          stack_.pop_back();
          continue;
        }
        states[index] = kOpen;
        ++stack_.back().next_use;
        const bool is_input = use < node.inputs.size();
        const std::string& name =
            is_input ? node.inputs[use] : node.captures[use - node.inputs.size()];
        const int64_t source = name.empty() ? kInput : source_of(name);
        if (source == kUndefined) {
          fail(ErrorKind::kModel, "{}node '{}' uses the value '{}', which nothing defines",
               is_input ? "" : "a subgraph of ", node.name, name);
        }
        if (source < 0 || states[source] == kDone) continue;
        if (states[source] == kOpen) report_cycle(source);
        stack_.push_back({source});
      }
    }
    return sorted;
  }

  void check_outputs() {
    for (const Declaration& output : graph_.outputs) {
      if (output.name.empty()) fail(ErrorKind::kModel, "an output of the graph has no name");
      if (source_of(output.name) == kUndefined) {
        fail(ErrorKind::kModel, "nothing defines the graph's output '{}'", output.name);
      }
    }
  }

  std::vector<std::string> captures;

 private:
  // What defines a value: a node's index, or one of these.
  enum Source : int64_t { kInput = -1, kInitializer = -2, kCaptured = -3, kUndefined = -4 };

  struct Visit {
    int64_t node;
    size_t next_use = 0;
  };

  std::string describe(int64_t source) const {
    if (source >= 0) return fmt::format("node '{}'", graph_.nodes[source]->name);
    return source == kInput ? "an input" : "an initializer";
  }

  void define(const std::string& name, int64_t source) {
    if (name.empty()) return;
    const auto [entry, is_new] = sources_.emplace(name, source);
    if (!is_new && !(entry->second == kInput && source == kInitializer)) {
      fail(ErrorKind::kModel, "the value '{}' is defined twice: by {} and by {}", name,
           describe(entry->second), describe(source));
    }
    entry->second = source;
  }

  int64_t source_of(const std::string& name) {
    if (const auto found = sources_.find(name); found != sources_.end()) return found->second;
    if (!is_subgraph_) return kUndefined;
    captures.push_back(name);
    return sources_[name] = kCaptured;
  }

  [[noreturn]] void report_cycle(int64_t first) const {
    constexpr ptrdiff_t kMostShown = 12;
    const ptrdiff_t length = stack_.end() - std::ranges::find(stack_, first, &Visit::node);
    std::string path = fmt::format("'{}'", graph_.nodes[first]->name);
    for (ptrdiff_t i = 0; i < std::min(length, kMostShown); ++i) {
      path += fmt::format(" -> '{}'", graph_.nodes[stack_.rbegin()[i].node]->name);
    }
    if (length > kMostShown) path += fmt::format(" -> ... ({} nodes in all)", length);
    fail(ErrorKind::kModel, "the graph has a cycle, in which each node feeds the next: {}", path);
  }

  const SourceGraph& graph_;
  bool is_subgraph_;
  std::unordered_map<std::string_view, int64_t> sources_;
  std::vector<Visit> stack_;
};

}  // namespace

std::vector<std::string> put_in_order(SourceGraph& graph, bool is_subgraph) {
  Sorter sorter(graph, is_subgraph);
  auto sorted = sorter.sort();
  sorter.check_outputs();
  graph.nodes = std::move(sorted);
  return std::move(sorter.captures);
}

}  // namespace oarlock::onnx
