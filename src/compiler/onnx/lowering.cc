#include "compiler/onnx/lowering.h"

#include <algorithm>

namespace oarlock::onnx {
namespace {

template <class Map>
const auto& required(const Map& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) fail(ErrorKind::kModel, "attribute '{}' is missing", name);
  return found->second;
}

}  // namespace

int NodeContext::input_count() const {
  asked_ = static_cast<int>(inputs_.size());
  return asked_;
}

bool NodeContext::has_input(int index) const {
  asked_ = std::max(asked_, index + 1);
  return index < std::ssize(inputs_) && inputs_[index];
}

std::string_view NodeContext::name_of_input(Val value) const {
  const auto found = std::ranges::find(inputs_, value);
  return found == inputs_.end() ? std::string_view() : node.inputs[found - inputs_.begin()];
}

void NodeContext::refuse_inputs_from(int first) const {
  for (int index = first; index < std::ssize(inputs_); ++index) {
    if (!inputs_[index]) continue;
    fail(ErrorKind::kModel, "input {} ('{}') is not supported", index, node.inputs[index]);
  }
}

Val NodeContext::any_input(int index) const {
  if (!has_input(index)) fail(ErrorKind::kModel, "input {} is missing", index);
  return inputs_[index];
}

Val NodeContext::input(int index) const {
  Val value = any_input(index);
  if (value->type.kind == TypeKind::kSequence) {
    fail(ErrorKind::kModel, "input '{}' must be a tensor, but is a sequence", node.inputs[index]);
  }
  if (!value->type.is_ranked_tensor()) throw NotKnownYet{value, Knowledge::kRank};
  return value;
}

Vals NodeContext::inputs(int first) const {
  Vals values;
  for (int index = first; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Dims NodeContext::dims(int index) const {
  fixed_shape(index);
  // The longest are those of Split, which has an output for each.
  constexpr int64_t kMostSizes = int64_t{1} << 16;
  if (const int64_t count = input(index)->type.count().constant(); count > kMostSizes) {
    fail(ErrorKind::kModel, "input '{}' lists {} sizes, but the limit is {}", node.inputs[index],
         count, kMostSizes);
  }
  return b.read_values(input(index));
}

Dim NodeContext::dim(int index) const { return b.read_values(b.reshape(input(index), {}))[0]; }

int64_t NodeContext::fixed_size(int index, int64_t axis) const {
  const Dim& size = input(index)->dim(axis);
  if (!size.is_constant()) throw NotKnownYet{input(index), Knowledge::kShape};
  return size.constant();
}

Ints NodeContext::fixed_shape(int index) const {
  if (auto shape = to_constants(input(index)->shape())) return *shape;
  throw NotKnownYet{input(index), Knowledge::kShape};
}

const Tensor& NodeContext::constant(int index) const {
  if (any_input(index)->type.kind == TypeKind::kSequence) input(index);
  if (!is_constant(index)) throw NotKnownYet{any_input(index), Knowledge::kContents};
  return b.module().evaluate(input(index));
}

const Tensor& NodeContext::single_constant(int index) const {
  const Tensor& value = constant(index);
  if (value.count() != 1) {
    fail(ErrorKind::kModel, "input '{}' must have one element, not {}", node.inputs[index],
         value.count());
  }
  return value;
}

double NodeContext::constant_number(int index) const {
  return single_constant(index).to_doubles()[0];
}

int64_t NodeContext::constant_integer(int index) const {
  return single_constant(index).to_ints()[0];
}

bool NodeContext::has(std::string_view name) const {
  return node.attributes.has(name) || node.tensors.contains(name) || node.graphs.contains(name) ||
         node.types.contains(name);
}

int64_t NodeContext::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : node.attributes.integer(name);
}

double NodeContext::number(std::string_view name, std::optional<double> fallback) const {
  return fallback && !has(name) ? *fallback : node.attributes.number(name);
}

DType NodeContext::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  if (const auto type = dtype_from_onnx(integer(name))) return *type;
  fail(ErrorKind::kModel, "element type {} in attribute '{}' is not supported", integer(name),
       name);
}

std::string NodeContext::text(std::string_view name,
                              std::optional<std::string_view> fallback) const {
  return fallback && !has(name) ? std::string(*fallback) : node.attributes.text(name);
}

Ints NodeContext::ints(std::string_view name) const {
  return has(name) ? node.attributes.ints(name) : Ints{};
}

Doubles NodeContext::numbers(std::string_view name) const {
  return has(name) ? node.attributes.doubles(name) : Doubles{};
}

Strings NodeContext::strings(std::string_view name) const {
  return has(name) ? node.attributes.strings(name) : Strings{};
}

const Tensor& NodeContext::tensor(std::string_view name) const {
  return required(node.tensors, name);
}

const SourceGraph& NodeContext::graph(std::string_view name) const {
  return *required(node.graphs, name);
}

std::optional<Ints> NodeContext::ints_or_input(std::string_view name, int index) const {
  if (has_input(index)) return constant_ints(index);
  if (has(name)) return ints(name);
  return {};
}

}  // namespace oarlock::onnx
