// A graph as its file states it, checked and in order: what the compiler starts from, and what a
// program keeps of the parts that can only be compiled at run time. Immutable once read, so parts
// and weights are shared freely.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "program/attributes.h"
#include "program/type.h"

namespace oarlock {

struct DeclaredDim {
  int64_t size = -1;  // -1 if it is not fixed.
  std::string name;   // May be empty.
};

// As in Type, a sequence's dtype and shape are those of its items.
struct DeclaredType {
  TypeKind kind = TypeKind::kAny;
  bool optional = false;
  DType dtype = DType::kUnknown;
  bool ranked = false;
  std::vector<DeclaredDim> shape;
};

// "float32[batch, 3, ?]".
std::string to_string(const DeclaredType& type);

struct Declaration {
  std::string name;
  DeclaredType type;
};

struct SourceGraph;

struct SourceNode {
  std::string name;    // Unique in the model: "OpType#index" if the file's is empty or repeated.
  std::string domain;  // Empty for the default one.
  std::string op_type;
  int opset = 0;                     // Of its domain.
  std::vector<std::string> inputs;   // An omitted one is empty.
  std::vector<std::string> outputs;  // An unwanted one is empty.
  // The values of enclosing graphs that its subgraphs use, at any depth.
  std::vector<std::string> captures;

  Attributes attributes;  // Numbers, strings and lists of them. The other kinds:
  std::map<std::string, Tensor, std::less<>> tensors;
  std::map<std::string, std::shared_ptr<const SourceGraph>, std::less<>> graphs;
  std::map<std::string, DeclaredType, std::less<>> types;
};

struct Initializer {
  std::string name;
  Tensor tensor;  // Dense. A large one stays in its file, where it may be misaligned.
};

// Every name that a node or an output uses is defined before it, here or in an enclosing graph, and
// no name is defined twice in one graph, except that an input may have an initializer.
struct SourceGraph {
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<Initializer> initializers;
  std::vector<std::shared_ptr<const SourceNode>> nodes;
};

struct SourceModel {
  std::string origin;  // The file's path, or "the model" for bytes: to start messages with.
  std::shared_ptr<const SourceGraph> graph;
  std::map<std::string, int> opsets;  // By domain.
  // The file's metadata_props, and its producer_name, producer_version, domain, graph_name,
  // description and version where they are set and no property has that key.
  std::map<std::string, std::string> metadata;
  std::vector<std::shared_ptr<const MappedFile>> files;  // That its tensors lie in.
};

}  // namespace oarlock
