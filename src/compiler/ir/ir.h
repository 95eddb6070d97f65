// The compiler's SSA form. A Module owns every node and value made for it, live or not, so pointers
// stay valid as long as it does. One thread works on a module at a time.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "base/small_vector.h"
#include "program/placement.h"
#include "program/source_graph.h"
#include "program/target.h"

namespace oarlock::ir {

struct Node;

constexpr int32_t kUnmarked = -1;
constexpr int32_t kAnywhere = -1;

struct Constant {
  Tensor tensor;
  std::string name;  // Of the initializer; empty for a literal.
  // The compiler has used its contents, so other contents would need another compilation.
  bool baked = false;
};

// A constant, a block's parameter, or a node's output. Constants belong to no block.
struct Value {
  uint32_t id = 0;  // Dense within the module, for side tables.
  Type type;
  Node* producer = nullptr;
  Constant* constant = nullptr;
  const std::string* name = nullptr;  // In the source graph, if it has one there.
  // A constant, or computed from constants alone, with every size fixed.
  bool is_static = false;
  // Kept exact by Rewriter while a pass runs, and meaningless otherwise.
  int32_t uses = 0;
  Value* replacement = nullptr;

  DType dtype() const { return type.dtype; }
  int rank() const { return type.rank(); }
  const Dims& shape() const { return type.shape; }
  const Dim& dim(int64_t axis) const { return type.dim(axis); }
  // The producer, if it is an operation of that primitive.
  Node* produced_by(const Primitive& primitive) const;
};

using Val = Value*;
using Vals = std::vector<Val>;

// Nodes in an order in which they can run. They may use the values and symbols of enclosing blocks.
struct Block {
  Vals parameters;
  std::vector<Node*> nodes;
  Vals results;  // None if the block ends in kFail.
};

// Indices into Module::source_names.
using Origins = SmallVector<int32_t, 4>;

struct Node {
  Operation op;
  Vals inputs;
  Dims dims;
  Vals outputs;
  std::vector<Block> blocks;
  // The symbols that get their values here. Unless this is kReadDims, each is a size of an output
  // or of a block's parameter.
  std::vector<SymbolId> defines;
  Origins origins;               // The source nodes whose work this does, the main one first.
  const Block* owner = nullptr;  // Set by Rewriter.
  // Indices into Module::targets: the marker, which says where it is wanted, and where placement
  // has put it. A copy's device is the one that it copies to.
  int32_t on_device = kUnmarked;
  int32_t device = kHost;
  bool is_dead = false;

  bool is(const Primitive& primitive) const { return op.is(primitive); }
  const Attributes& attributes() const { return op.attributes; }
  Val output() const { return outputs[0]; }
  // Whether it computes its outputs from its operands and does nothing else.
  bool is_pure() const { return !op.primitive->has(kIsControl) && !op.primitive->has(kIsRandom); }
};

// By the names of source nodes: those that are not wanted on the default device.
using Markers = std::unordered_map<std::string, int32_t>;

class Module {
 public:
  struct Lowered {
    const SourceNode* node;
    Vals outputs;
  };

  explicit Module(std::vector<Target> targets) : targets(std::move(targets)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  Block main;
  // Runs once, before `main`, which may use its results.
  Block prepare;
  std::vector<std::string> source_names;
  std::vector<std::shared_ptr<const SourceGraph>> deferred;

  const std::vector<Target> targets;  // The host first.
  int32_t default_device = kHost;
  std::shared_ptr<const Markers> markers;
  std::vector<Lowered> lowered;  // For each of `source_names`, if it spans devices.
  bool is_placed = false;        // Node::device holds, and no marker is left.
  bool is_folded = false;        // A static value that `main` still computes is no global.

  bool spans_devices() const { return targets.size() > 1; }
  int32_t marker_of(const std::string& source_node) const;
  int32_t requested_device(const std::string& source_node) const;

  Val new_value(Type type);
  Node* new_node();
  // Small unnamed constants with the same contents are one value.
  Val constant(Tensor tensor, std::string name = {});
  Dim new_size_symbol() { return Dim::size_symbol(symbol_count_++); }
  Dim new_value_symbol() { return Dim::value_symbol(symbol_count_++); }

  size_t value_count() const { return values_.size(); }
  SymbolId symbol_count() const { return symbol_count_; }
  const std::deque<Constant>& constants() const { return constants_; }
  Evaluator evaluator() const { return targets[kHost].evaluator; }

  // The contents of a static value, aligned. Marks the constants that it comes from as baked in.
  const Tensor& evaluate(Val value);

 private:
  std::deque<Value> values_;
  std::deque<Node> nodes_;
  std::deque<Constant> constants_;
  std::unordered_map<Digest, Val, DigestHash> literals_;
  std::unordered_map<Val, Tensor> evaluated_;
  SymbolId symbol_count_ = 0;
};

// Where a value that is not a global lies after placement: kAnywhere if only a run can tell.
int32_t device_of(Val value);

// Applies the node's shape rule to its inputs as they are now.
std::vector<Type> infer_types(const Node& node, std::vector<ShapeCheck>* checks = nullptr);

// Visits every node in order, a node before those in its blocks.
void for_each_node(const Block& block, FunctionRef<void(Node&)> visit);

// The readable form, which `program.text()` shows and the tests of the passes read.
std::string to_string(const Module& module);

// Throws an internal error unless every value and symbol is defined before its uses, and every
// node's types agree with its shape rule.
void verify(const Module& module);

}  // namespace oarlock::ir
