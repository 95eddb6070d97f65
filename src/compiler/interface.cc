#include "compiler/interface.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "base/wording.h"

namespace oarlock {

size_t move_defaulted_inputs_last(SourceGraph& graph) {
  std::unordered_set<std::string_view> defaulted;
  for (const Initializer& initializer : graph.initializers) defaulted.insert(initializer.name);
  const auto is_required = [&](const Declaration& input) {
    return !defaulted.contains(input.name);
  };
  return std::stable_partition(graph.inputs.begin(), graph.inputs.end(), is_required) -
         graph.inputs.begin();
}

void fix_shapes(SourceGraph& graph, const std::map<std::string, Ints>& shapes) {
  for (const auto& [name, sizes] : shapes) {
    const auto input = std::ranges::find(graph.inputs, name, &Declaration::name);
    if (input == graph.inputs.end()) {
      fail(ErrorKind::kInput, "a shape is given for '{}'{}, but the model's inputs are: {}", name,
           suggestion(name, graph.inputs, &Declaration::name),
           join(graph.inputs, ", ", [](const Declaration& other) { return other.name; }));
    }
    DeclaredType fixed = input->type;
    bool fits =
        fixed.kind == TypeKind::kTensor && (!fixed.ranked || fixed.shape.size() == sizes.size());
    fixed.ranked = true;
    fixed.shape.resize(sizes.size());
    for (size_t axis = 0; fits && axis < sizes.size(); ++axis) {
      if (sizes[axis] == -1) continue;
      fits =
          sizes[axis] >= 0 && (fixed.shape[axis].size < 0 || fixed.shape[axis].size == sizes[axis]);
      fixed.shape[axis] = {sizes[axis], ""};
    }
    if (!fits) {
      fail(ErrorKind::kInput, "input '{}' is {}, so it cannot have the shape {}", name,
           to_string(input->type), to_string(sizes));
    }
    input->type = std::move(fixed);
  }
}

void keep_values(SourceGraph& graph, const std::vector<std::string>& names) {
  if (names.empty()) return;
  std::unordered_set<std::string_view> defined;
  for (const Declaration& input : graph.inputs) defined.insert(input.name);
  for (const Initializer& initializer : graph.initializers) defined.insert(initializer.name);
  for (const auto& node : graph.nodes) defined.insert(node->outputs.begin(), node->outputs.end());
  std::unordered_set<std::string> given;
  for (const Declaration& output : graph.outputs) given.insert(output.name);
  for (const std::string& name : names) {
    if (name.empty() || !defined.contains(name)) {
      fail(ErrorKind::kInput,
           "cannot keep '{}'{}: the main graph has no such value; name an output of one of its "
           "nodes",
           name, suggestion(name, std::vector<std::string_view>(defined.begin(), defined.end())));
    }
    if (given.insert(name).second) graph.outputs.push_back({name, {}});
  }
}

Type NamedSizes::type_of(const DeclaredType& declared) {
  Type type{declared.kind, declared.optional, declared.dtype};
  // What a file says of the shapes in a sequence is too often wrong to bind.
  if (declared.kind != TypeKind::kTensor || !declared.ranked || declared.dtype == DType::kUnknown)
    return type;
  type.ranked = true;
  for (const DeclaredDim& dim : declared.shape) {
    if (dim.size >= 0 || declared.optional) {
      type.shape.emplace_back(dim.size >= 0 ? dim.size : Type::kVaries);
    } else if (dim.name.empty() || dim.name == "?") {
      type.shape.push_back(module_.new_size_symbol());
    } else {
      const auto [entry, is_new] = symbols_.try_emplace(dim.name);
      if (is_new) {
        entry->second = module_.new_size_symbol();
        names_[*entry->second.as_symbol()] = dim.name;
      }
      type.shape.push_back(entry->second);
    }
  }
  return type;
}

DeclaredType NamedSizes::describe(const Type& type, const DeclaredType& declared) const {
  if (type.kind == TypeKind::kAny) return declared;
  DeclaredType result = declared;
  result.kind = type.kind;
  result.optional = type.optional || declared.optional;
  if (type.dtype != DType::kUnknown) result.dtype = type.dtype;
  if (!type.ranked) return result;
  if (!result.ranked || result.shape.size() != type.shape.size())
    result.shape.assign(type.shape.size(), {});
  result.ranked = true;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Dim& size = type.shape[axis];
    DeclaredDim& dim = result.shape[axis];
    const auto name = names_.find(size.as_symbol().value_or(-1));
    if (size.is_constant() && size != Type::kVaries) {
      dim = {size.constant(), ""};
    } else if (name != names_.end() && dim.name.empty()) {
      dim = {-1, name->second};
    }
  }
  return result;
}

std::vector<AxisPair> find_assumptions(const ir::Vals& parameters) {
  std::vector<AxisPair> pairs;
  std::unordered_map<SymbolId, std::pair<int32_t, int32_t>> first_seen;
  for (int32_t input = 0; input < std::ssize(parameters); ++input) {
    for (int32_t axis = 0; axis < parameters[input]->rank(); ++axis) {
      const auto symbol = parameters[input]->dim(axis).as_symbol();
      if (!symbol) continue;
      const auto [first, is_new] = first_seen.try_emplace(*symbol, input, axis);
      if (!is_new) pairs.push_back({input, axis, first->second.first, first->second.second});
    }
  }
  return pairs;
}

}  // namespace oarlock
