#include "program/graph_tensors.h"

namespace oarlock {
namespace {

// Makes a copy when it is first asked for something to change.
template <class T>
class CopyOnWrite {
 public:
  explicit CopyOnWrite(std::shared_ptr<const T> original) : original_(std::move(original)) {}

  const T* operator->() const { return original_.get(); }
  T& changed() {
    if (!copy_) copy_ = std::make_shared<T>(*original_);
    return *copy_;
  }
  std::shared_ptr<const T> result() const { return copy_ ? copy_ : original_; }

 private:
  std::shared_ptr<const T> original_;
  std::shared_ptr<T> copy_;
};

std::shared_ptr<const SourceNode> replace_in_node(CopyOnWrite<SourceNode> node,
                                                  TensorReplacer replace) {
  for (const auto& [name, tensor] : node->tensors) {
    Tensor other = replace({}, tensor);
    if (other.buffer.get() != tensor.buffer.get()) node.changed().tensors[name] = std::move(other);
  }
  for (const auto& [name, graph] : node->graphs) {
    auto other = replace_tensors(graph, replace);
    if (other != graph) node.changed().graphs[name] = std::move(other);
  }
  return node.result();
}

}  // namespace

std::shared_ptr<const SourceGraph> replace_tensors(std::shared_ptr<const SourceGraph> original,
                                                   TensorReplacer replace) {
  CopyOnWrite graph(std::move(original));
  for (size_t i = 0; i < graph->initializers.size(); ++i) {
    const auto& [name, tensor] = graph->initializers[i];
    Tensor other = replace(name, tensor);
    if (other.buffer.get() != tensor.buffer.get())
      graph.changed().initializers[i].tensor = std::move(other);
  }
  for (size_t i = 0; i < graph->nodes.size(); ++i) {
    auto other = replace_in_node(CopyOnWrite(graph->nodes[i]), replace);
    if (other != graph->nodes[i]) graph.changed().nodes[i] = std::move(other);
  }
  return graph.result();
}

}  // namespace oarlock
