#include "compiler/onnx/custom.h"

#include <algorithm>

namespace oarlock::onnx {
namespace {

// The sizes of a node's inputs that are not fixed, under the names that its operator sees.
class InputSizes {
 public:
  struct Entry {
    std::string name;
    Dim size;
    Promise::Size source;
  };

  DeclaredType declare(const Type& type, int input) {
    DeclaredType declared{type.kind, type.optional, type.dtype, type.ranked, {}};
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Dim& size = type.shape[axis];
      if (size.is_constant()) {
        declared.shape.push_back({size.constant(), ""});
      } else {
        declared.shape.push_back({-1, type.is_ranked_tensor() ? name(size, {input, axis}) : ""});
      }
    }
    return declared;
  }

  const Entry* find(const std::string& name) const {
    const auto found = std::ranges::find(entries_, name, &Entry::name);
    return found == entries_.end() ? nullptr : &*found;
  }

 private:
  std::string name(const Dim& size, Promise::Size source) {
    for (const Entry& entry : entries_) {
      if (entry.size == size) return entry.name;
    }
    entries_.push_back({fmt::format("size{}", entries_.size()), size, source});
    return entries_.back().name;
  }

  std::vector<Entry> entries_;
};

// Waits for a tensor's rank, so that the operator is asked only what it can answer.
Val described_input(const NodeContext& c, int index) {
  Val value = c.any_input(index);
  return value->type.kind == TypeKind::kSequence || value->type.optional ? value : c.input(index);
}

Type type_of_output(const DeclaredType& declared, const InputSizes& sizes, Promise& promise) {
  if (declared.dtype == DType::kUnknown) return {};
  promise = {declared.dtype, declared.ranked, {}};
  if (!declared.ranked) return Type::unranked(declared.dtype);
  Dims shape;
  Shape least;
  for (const DeclaredDim& dim : declared.shape) {
    const int64_t fixed = std::max(dim.size, Type::kVaries);
    const InputSizes::Entry* like = fixed < 0 ? sizes.find(dim.name) : nullptr;
    shape.push_back(like ? like->size : Dim(fixed));
    promise.shape.push_back(like ? like->source : Promise::Size{-1, fixed});
    least.push_back(std::max<int64_t>(fixed, 0));
  }
  Layout::dense(declared.dtype, least);  // Refuses what no memory could hold.
  return Type::tensor(declared.dtype, std::move(shape));
}

std::vector<Type> infer_outputs(const NodeContext& c, const CustomInference& infer,
                                std::vector<Promise>& promises) {
  std::vector<Type> types(c.output_count());
  if (!infer) return types;
  InputSizes sizes;
  std::vector<std::optional<DeclaredType>> inputs(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.has_input(i)) inputs[i] = sizes.declare(described_input(c, i)->type, i);
  }
  const std::vector<DeclaredType> outputs = infer(c.node, inputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (c.wants_output(i)) types[i] = type_of_output(outputs[i], sizes, promises[i]);
  }
  return types;
}

}  // namespace

const CustomInference* find_custom(const CustomInferences& custom, const SourceNode& node) {
  if (custom.empty()) return nullptr;
  const auto found = custom.find(qualified_name(node.domain, node.op_type));
  return found == custom.end() ? nullptr : &found->second;
}

Vals lower_custom(NodeContext& c, const CustomInference& infer) {
  const SourceNode& node = c.node;
  if (!node.graphs.empty() || !node.types.empty()) {
    fail(ErrorKind::kModel,
         "a custom operator takes numbers, strings, lists of them and tensors as attributes, but "
         "'{}' is none of these",
         node.graphs.empty() ? node.types.begin()->first : node.graphs.begin()->first);
  }
  std::vector<Promise> promises(c.output_count());
  std::vector<Type> types = infer_outputs(c, infer, promises);

  Vals arguments{c.b.constant(encode_custom_node(node)), c.b.constant(encode_promises(promises))};
  for (const auto& entry : node.tensors) arguments.push_back(c.b.constant(entry.second));
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.has_input(i)) arguments.push_back(c.any_input(i));
  }
  const std::string function =
      std::string(kCustomPrefix) + qualified_name(node.domain, node.op_type);
  Val results = c.b.call(function, std::move(arguments), {});
  Vals outputs(types.size());
  for (int i = 0; i < c.output_count(); ++i) {
    if (c.wants_output(i))
      outputs[i] = c.b.call("sequence.at", {results, c.b.from_dim(i)}, std::move(types[i]));
  }
  return outputs;
}

}  // namespace oarlock::onnx
