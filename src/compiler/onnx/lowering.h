// What the lowering of one ONNX operator onto primitives works with.
//
// A lowering asks for what it needs to know of an input: its rank, a fixed size, its contents. If
// that is not known yet, the request throws, and the importer defers this node and all that depends
// on it to run time, when it is. So ask for the least: a deferred function is compiled again for
// each new answer. Errors are model errors, to which the importer adds the node's name.
//
// A node with an input after the last that its lowering asked about is refused, since the meaning
// of that input is not known. To ask for input_count() is to ask about them all.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "compiler/ir/builder.h"
#include "program/knowledge.h"

namespace oarlock::onnx {

using ir::Builder;
using ir::Val;
using ir::Vals;

// Thrown, and caught by the importer, when a lowering asks for more than is known.
struct NotKnownYet {
  Val value;
  Knowledge needed;
};

// Lives for one call of a lowering, and refers to the builder and the node.
class NodeContext {
 public:
  using SubgraphImporter = FunctionRef<Vals(Builder&, const SourceGraph&, const Vals& arguments)>;

  NodeContext(Builder& builder, const SourceNode& node, Vals inputs, SubgraphImporter import)
      : b(builder), node(node), inputs_(std::move(inputs)), import_(import) {}

  Builder& b;
  const SourceNode& node;

  int opset() const { return node.opset; }
  int input_count() const;
  int output_count() const { return static_cast<int>(node.outputs.size()); }
  bool has_input(int index) const;
  bool wants_output(int index) const {
    return index < output_count() && !node.outputs[index].empty();
  }

  // A tensor of known element type and rank.
  Val input(int index) const;
  Val optional_input(int index) const { return has_input(index) ? input(index) : nullptr; }
  Vals inputs(int first = 0) const;
  // Whatever it is: a sequence, an optional, or something unknown.
  Val any_input(int index) const;
  // For messages. Empty if the value is not one of the inputs.
  std::string_view name_of_input(Val value) const;
  // Fails if the node has an input from `first` on.
  void refuse_inputs_from(int first) const;
  void refuse_unasked_inputs() const { refuse_inputs_from(asked_); }

  // The elements of an integer input, symbolically. Needs only their number: use it for whatever
  // may change from run to run, such as shapes, slice bounds and pads.
  Dims dims(int index) const;
  // The one element of an integer input.
  Dim dim(int index) const;
  int64_t fixed_size(int index, int64_t axis) const;
  Ints fixed_shape(int index) const;
  // Whether constant() would succeed at once.
  bool is_constant(int index) const { return any_input(index)->is_static; }
  // The contents, which get baked in: for axes and the like, never for weights.
  const Tensor& constant(int index) const;
  Ints constant_ints(int index) const { return constant(index).to_ints(); }
  // The one element of a constant input.
  double constant_number(int index) const;
  int64_t constant_integer(int index) const;

  // Attributes. Those without a fallback are required.
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback) != 0;
  }
  double number(std::string_view name, std::optional<double> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  // Empty if absent.
  Ints ints(std::string_view name) const;
  Doubles numbers(std::string_view name) const;
  Strings strings(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const SourceGraph& graph(std::string_view name) const;
  // A list that was the attribute `name` in early opsets and is input `index` in later ones.
  std::optional<Ints> ints_or_input(std::string_view name, int index) const;

  // Builds one of this node's subgraphs with `builder`, and gives its outputs.
  Vals import_subgraph(Builder& builder, const SourceGraph& graph, const Vals& arguments) const {
    return import_(builder, graph, arguments);
  }

 private:
  const Tensor& single_constant(int index) const;

  Vals inputs_;
  SubgraphImporter import_;
  mutable int asked_ = 0;  // The lowering has asked about no input from this one on.
};

// Gives the outputs in order. Those that are not wanted may be null, or left off the end.
using Lowering = Vals (*)(NodeContext&);

struct OperatorRow {
  std::string_view name;
  Lowering lower;
  // Every attribute that it knows, separated by spaces. A node with another is refused, since its
  // meaning is not known.
  std::string_view attributes = {};
  std::string_view domain = {};
};

// Each file in ops/ defines the rows of one family; ops/families.h lists the families.
using OperatorRows = std::span<const OperatorRow>;

}  // namespace oarlock::onnx
