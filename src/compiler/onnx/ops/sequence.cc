// Sequences and optionals. They live in the VM's registers, except that the items of a sequence
// are followed while compiling wherever they can be, so that its calls die unused.
#include <algorithm>

#include "compiler/onnx/ops/operands.h"
#include "program/primitives/control.h"

namespace oarlock::onnx {
namespace {

// Longer sequences are left to the VM, so that the graph does not grow with a tensor's size.
constexpr int64_t kMaxKnownItems = 256;

// The arguments, if `value` is the result of that built-in.
const Vals* arguments_of(Val value, std::string_view function) {
  const ir::Node* node = value->produced_by(prim::kCall);
  return node && node->attributes().text("function") == function ? &node->inputs : nullptr;
}

const Vals* known_items(Val sequence) { return arguments_of(sequence, "sequence.make"); }

Type as_kind(Type type, TypeKind kind) {
  type.kind = kind;
  type.optional = false;
  return type;
}

Val sequence_input(const NodeContext& c, int index) {
  Val value = c.any_input(index);
  if (value->type.kind == TypeKind::kTensor) {
    fail(ErrorKind::kModel, "input '{}' must be a sequence, but is {}", c.node.inputs[index],
         to_string(value->type));
  }
  return value;
}

// The type of a sequence that holds `item` too.
Type holding(Type sequence, const Type& item) {
  if (item.kind == TypeKind::kSequence) fail(ErrorKind::kModel, "sequences cannot be nested");
  if (sequence.dtype == DType::kUnknown) sequence.dtype = item.dtype;
  if (item.dtype != DType::kUnknown && item.dtype != sequence.dtype) {
    fail(ErrorKind::kModel, "a sequence of {} cannot hold a tensor of {}", name_of(sequence.dtype),
         name_of(item.dtype));
  }
  sequence.ranked = sequence.ranked && item.ranked && sequence.rank() == item.rank();
  if (!sequence.ranked) sequence.shape.clear();
  for (int axis = 0; axis < sequence.rank(); ++axis) {
    if (sequence.shape[axis] != item.shape[axis]) sequence.shape[axis] = Type::kVaries;
  }
  return as_kind(std::move(sequence), TypeKind::kSequence);
}

Val make_sequence(Builder& b, const Vals& items, DType dtype) {
  Type type = items.empty() ? Type::unranked(dtype) : items[0]->type;
  if (dtype != DType::kUnknown) type.dtype = dtype;
  for (Val item : items) type = holding(std::move(type), item->type);
  return b.call("sequence.make", items, as_kind(std::move(type), TypeKind::kSequence));
}

// Input `index` as a place in [0, last], or `last` if it is omitted. Nothing if it is not known, or
// out of range: the VM reports that if the node runs.
std::optional<int64_t> known_place(const NodeContext& c, int index, int64_t length, int64_t last) {
  if (last < 0) return {};
  if (!c.has_input(index)) return last;
  if (!c.is_constant(index)) return {};
  const Ints given = c.constant_ints(index);
  if (given.size() != 1 || given[0] < -length || given[0] > last) return {};
  return given[0] < 0 ? given[0] + length : given[0];
}

Vals all_inputs(const NodeContext& c) {
  Vals values;
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.has_input(i)) values.push_back(c.any_input(i));
  }
  return values;
}

Vals lower_empty(NodeContext& c) {
  return {make_sequence(c.b, {}, c.dtype("dtype", DType::kFloat32))};
}

Vals lower_construct(NodeContext& c) {
  return {make_sequence(c.b, all_inputs(c), c.any_input(0)->dtype())};
}

Vals lower_insert(NodeContext& c) {
  Val sequence = sequence_input(c, 0);
  Val item = c.any_input(1);
  const Vals* known = known_items(sequence);
  if (known && std::ssize(*known) < kMaxKnownItems) {
    if (const auto place = known_place(c, 2, std::ssize(*known), std::ssize(*known))) {
      Vals items = *known;
      items.insert(items.begin() + *place, item);
      return {make_sequence(c.b, items, sequence->dtype())};
    }
  }
  const Type& before = known && known->empty() ? item->type : sequence->type;
  return {c.b.call("sequence.insert", all_inputs(c), holding(before, item->type))};
}

Vals lower_erase(NodeContext& c) {
  Val sequence = sequence_input(c, 0);
  if (const Vals* known = known_items(sequence)) {
    if (const auto place = known_place(c, 1, std::ssize(*known), std::ssize(*known) - 1)) {
      Vals items = *known;
      items.erase(items.begin() + *place);
      return {make_sequence(c.b, items, sequence->dtype())};
    }
  }
  return {c.b.call("sequence.erase", all_inputs(c), as_kind(sequence->type, TypeKind::kSequence))};
}

// A tensor cut into parts of one length, of which the last may be shorter.
struct EvenSplit {
  Val whole;
  int64_t axis;
  bool keep_axis;
  Dim length;

  Dim count() const { return ceil_div(whole->dim(axis), length); }

  // For a position out of range, the slice reaches outside the tensor and fails.
  Val part(Builder& b, const Dim& position) const {
    const Dim start = select(is_less(0, length), position * length, -1);
    if (!keep_axis) return pick(b, whole, axis, start);
    return b.slice(whole, axis, start, max(1, min(length, whole->dim(axis) - start)));
  }
};

std::optional<EvenSplit> even_split_of(Builder& b, Val sequence) {
  const Vals* arguments = arguments_of(sequence, "sequence.split");
  if (!arguments || (*arguments)[3]->rank() != 0) return {};
  const auto number = [&](int index) { return b.read_values((*arguments)[index])[0]; };
  return EvenSplit{(*arguments)[0], number(1).constant(), number(2) != 0, number(3)};
}

Vals lower_at(NodeContext& c) {
  Val sequence = sequence_input(c, 0);
  Val position = c.any_input(1);
  if (const Vals* known = known_items(sequence)) {
    const auto place = known_place(c, 1, std::ssize(*known), std::ssize(*known) - 1);
    if (place) return {(*known)[*place]};
  }
  if (const auto split = c.is_constant(1) ? even_split_of(c.b, sequence) : std::nullopt) {
    const Dim given = c.dim(1);
    return {split->part(c.b, select(is_less(given, 0), given + split->count(), given))};
  }
  return {
      c.b.call("sequence.at", {sequence, position}, as_kind(sequence->type, TypeKind::kTensor))};
}

Vals lower_length(NodeContext& c) {
  Val sequence = sequence_input(c, 0);
  if (const Vals* known = known_items(sequence)) return {c.b.from_dim(std::ssize(*known))};
  // A length that may not be positive is left for the VM to check.
  if (const auto split = even_split_of(c.b, sequence); split && split->length.lowest() > 0) {
    return {c.b.from_dim(split->count())};
  }
  return {c.b.call("sequence.length", {sequence}, Type::tensor(DType::kInt64, {}))};
}

// The parts, if their number is known and small.
std::optional<Vals> split_now(Builder& b, Val whole, int axis, bool keep_axis, Val given) {
  const std::optional<Dims> lengths = b.contents(given);
  if (!lengths) return {};
  Vals parts;
  if (given->rank() == 0) {
    const EvenSplit split{whole, axis, keep_axis, (*lengths)[0]};
    const Dim count = split.count();
    if (split.length.lowest() < 1 || !count.is_constant()) return {};
    if (count.constant() > kMaxKnownItems) return {};
    for (int64_t i = 0; i < count.constant(); ++i) parts.push_back(split.part(b, i));
    return parts;
  }
  Dims shape = whole->shape();
  shape[axis] = 0;
  for (const Dim& length : *lengths) shape[axis] = shape[axis] + length;
  whole = with_shape(b, whole, shape, "to be split into these lengths, the input");
  Dim start = 0;
  for (const Dim& length : *lengths) {
    parts.push_back(b.slice(whole, axis, start, length));
    start = start + length;
  }
  return parts;
}

Vals lower_split(NodeContext& c) {
  Builder& b = c.b;
  Val whole = c.input(0);
  const int axis = normalize_axis(c.integer("axis", 0), whole->rank());
  const bool keep_axis = c.has_input(1) || c.flag("keepdims", true);
  Val lengths = c.has_input(1) ? input_of_rank(c, 1, 0, 1) : b.from_dim(1);
  if (const auto parts = split_now(b, whole, axis, keep_axis, lengths)) {
    return {make_sequence(b, *parts, whole->dtype())};
  }
  Type type = as_kind(whole->type, TypeKind::kSequence);
  type.shape[axis] = c.has_input(1) ? Type::kVaries : 1;
  if (!keep_axis) type.shape.erase(type.shape.begin() + axis);
  const Vals arguments{whole, b.from_dim(axis), b.from_dim(keep_axis ? 1 : 0), lengths};
  return {b.call("sequence.split", arguments, std::move(type))};
}

Vals lower_concat(NodeContext& c) {
  Builder& b = c.b;
  Val sequence = sequence_input(c, 0);
  const int64_t axis = c.integer("axis");
  const bool new_axis = c.flag("new_axis");
  const Vals* known = known_items(sequence);
  const auto is_ranked = [](Val item) { return item->type.is_ranked_tensor(); };
  if (known && !known->empty() && std::ranges::all_of(*known, is_ranked)) {
    return {new_axis ? stack(b, *known, axis) : b.concat(*known, axis)};
  }
  Type type = as_kind(sequence->type, TypeKind::kTensor);
  if (type.ranked && new_axis) {
    type.shape.insert(type.shape.begin() + normalize_axis(axis, type.rank() + 1), Type::kVaries);
  } else if (type.ranked) {
    type.shape[normalize_axis(axis, type.rank())] = Type::kVaries;
  }
  const Vals arguments{sequence, b.from_dim(axis), b.from_dim(new_axis ? 1 : 0)};
  return {b.call("sequence.concat", arguments, std::move(type))};
}

// What holds of a loop body's tensors on every trip.
Type sequence_of_any(Type item) {
  for (Dim& size : item.shape) {
    if (!size.is_constant()) size = Type::kVaries;
  }
  return as_kind(std::move(item), TypeKind::kSequence);
}

Vals lower_map(NodeContext& c) {
  const SourceGraph& graph = c.graph("body");
  const Vals inputs = all_inputs(c);
  Vals sequences{sequence_input(c, 0)};
  for (Val input : std::span(inputs).subspan(1)) {
    if (input->type.kind == TypeKind::kAny) throw NotKnownYet{input, Knowledge::kRank};
    if (input->type.kind == TypeKind::kSequence) sequences.push_back(input);
  }
  Val length = c.b.call("sequence.common_length", sequences, Type::tensor(DType::kInt64, {}));
  Vals empty;
  while (empty.size() < graph.outputs.size()) {
    empty.push_back(make_sequence(c.b, {}, DType::kUnknown));
  }
  std::vector<Type> types(empty.size());
  Vals results = c.b.loop(length, nullptr, empty, [&](Builder& b, Val trip, const Vals& carried) {
    Vals arguments = inputs;
    for (Val& argument : arguments) {
      if (argument->type.kind == TypeKind::kTensor) continue;
      argument =
          b.call("sequence.at", {argument, trip}, as_kind(argument->type, TypeKind::kTensor));
    }
    const Vals items = c.import_subgraph(b, graph, arguments);
    ir::LoopStep step;
    for (size_t i = 0; i < items.size(); ++i) {
      types[i] = sequence_of_any(items[i]->type);
      step.carried.push_back(b.call("sequence.insert", {carried[i], items[i]}, carried[i]->type));
    }
    return step;
  });
  // The sequences began empty, so they hold nothing but what the body gave.
  for (size_t i = 0; i < results.size(); ++i) results[i]->type = types[i];
  return results;
}

Vals lower_optional(NodeContext& c) {
  if (c.has_input(0)) return {c.any_input(0)};
  const auto found = c.node.types.find("type");
  if (found == c.node.types.end()) fail(ErrorKind::kModel, "it needs an input or a 'type'");
  const DeclaredType& declared = found->second;
  Type type{declared.kind, true, declared.dtype, declared.ranked};
  for (const DeclaredDim& dim : declared.shape) {
    type.shape.emplace_back(dim.size < 0 ? Type::kVaries : dim.size);
  }
  return {c.b.call("optional.none", {}, std::move(type))};
}

bool is_present(Val value) { return value->type.kind != TypeKind::kAny && !value->type.optional; }

Vals lower_has_element(NodeContext& c) {
  if (!c.has_input(0) || arguments_of(c.any_input(0), "optional.none")) {
    return {c.b.scalar(DType::kBool, 0)};
  }
  if (is_present(c.any_input(0))) return {c.b.scalar(DType::kBool, 1)};
  return {c.b.call("optional.has", {c.any_input(0)}, Type::tensor(DType::kBool, {}))};
}

Vals lower_get_element(NodeContext& c) {
  Val value = c.any_input(0);
  if (is_present(value)) return {value};
  return {c.b.call("optional.get", {value}, as_kind(value->type, value->type.kind))};
}

constexpr OperatorRow kRows[] = {
    {"SequenceEmpty", lower_empty, "dtype"},
    {"SequenceConstruct", lower_construct},
    {"SequenceInsert", lower_insert},
    {"SequenceErase", lower_erase},
    {"SequenceAt", lower_at},
    {"SequenceLength", lower_length},
    {"SplitToSequence", lower_split, "axis keepdims"},
    {"ConcatFromSequence", lower_concat, "axis new_axis"},
    {"SequenceMap", lower_map, "body"},
    {"Optional", lower_optional, "type"},
    {"OptionalHasElement", lower_has_element},
    {"OptionalGetElement", lower_get_element},
};

}  // namespace

OperatorRows sequence_operators() { return kRows; }

}  // namespace oarlock::onnx
