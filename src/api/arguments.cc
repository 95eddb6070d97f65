#include "api/arguments.h"

#include <algorithm>

#include "api/saved_program.h"
#include "base/wording.h"
#include "core/growth.h"

namespace oarlock {
namespace {

bool has_declared_dtype(const Value& value, const DeclaredType& type) {
  return value.is_tensor() &&
         (type.dtype == DType::kUnknown || value.as_tensor().dtype() == type.dtype);
}

bool has_declared_shape(const Tensor& tensor, const DeclaredType& type) {
  const auto fits = [](int64_t size, const DeclaredDim& dim) {
    return dim.size < 0 || dim.size == size;
  };
  return !type.ranked || std::ranges::equal(tensor.shape(), type.shape, fits);
}

std::string describe(const Value& value) {
  if (!value.is_tensor()) return std::string(value.describe());
  return fmt::format("{}{}", name_of(value.as_tensor().dtype()),
                     to_string(value.as_tensor().shape()));
}

std::string advice(const Value& value, const DeclaredType& type) {
  return value.is_tensor() ? conversion_advice(value.as_tensor().dtype(), type.dtype) : "";
}

void check_input(const Value& value, const Declaration& input) {
  const DeclaredType& type = input.type;
  if (value.is_none()) {
    if (type.optional) return;
    fail(ErrorKind::kInput, "input '{}' is missing; expected {}", input.name, to_string(type));
  }
  if (value.is_list() && type.kind != TypeKind::kTensor) {
    for (const Value& item : value.as_list()) {
      if (has_declared_dtype(item, type) &&
          item.as_tensor().dtype() == value.as_list()[0].as_tensor().dtype())
        continue;
      fail(ErrorKind::kInput, "input '{}' must be {}, but holds {}{}", input.name, to_string(type),
           describe(item), advice(item, type));
    }
    return;
  }
  if (type.kind == TypeKind::kSequence || !has_declared_dtype(value, type)) {
    fail(ErrorKind::kInput, "input '{}' has the wrong type: expected {}, but got {}{}", input.name,
         to_string(type), describe(value), advice(value, type));
  }
  if (!has_declared_shape(value.as_tensor(), type)) {
    fail(ErrorKind::kInput, "input '{}' has the wrong shape: expected {}, but got {}", input.name,
         to_string(type), describe(value));
  }
}

using Spaces = std::span<MemorySpace* const>;

bool needs_copy(const Value& value, Spaces spaces, bool takes_gaps = false) {
  if (value.is_list()) {
    return std::ranges::any_of(value.as_list(),
                               [&](const Value& item) { return needs_copy(item, spaces); });
  }
  if (!value.is_tensor()) return false;
  const Tensor& tensor = value.as_tensor();
  if (!tensor.layout.is_dense() && !(takes_gaps && has_room_to_grow(tensor))) return true;
  if (MemorySpace* space = tensor.buffer->space()) return std::ranges::count(spaces, space) == 0;
  return (reinterpret_cast<uintptr_t>(tensor.data()) & (size_of(tensor.dtype()) - 1)) != 0;
}

Value normalize(const Value& value, Spaces spaces, bool takes_gaps = false) {
  if (!needs_copy(value, spaces, takes_gaps)) return value;
  if (value.is_tensor()) return copy_to(value.as_tensor(), nullptr);
  Value::List items;
  for (const Value& item : value.as_list()) items.push_back(normalize(item, spaces));
  return items;
}

}  // namespace

const Function& check_inputs(const Program& program, std::span<const Value> inputs) {
  check_file_unchanged(program);
  const Signature& signature = program.signature;
  if (inputs.size() > signature.inputs.size()) {
    fail(ErrorKind::kInput, "the model has {} inputs, but {} were given", signature.inputs.size(),
         inputs.size());
  }
  if (inputs.size() < signature.required_inputs) {
    const Declaration& missing = signature.inputs[inputs.size()];
    fail(ErrorKind::kInput, "input '{}' is missing; expected {}", missing.name,
         to_string(missing.type));
  }
  bool is_as_assumed = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool has_default = i >= signature.required_inputs;
    if (has_default && inputs[i].is_none()) continue;
    check_input(inputs[i], signature.inputs[i]);
    is_as_assumed &= !has_default;
  }
  for (const AxisPair& pair : program.assumptions) {
    is_as_assumed &= inputs[pair.input].as_tensor().shape()[pair.axis] ==
                     inputs[pair.other_input].as_tensor().shape()[pair.other_axis];
  }
  return is_as_assumed ? program.main : program.general;
}

std::span<const Value> normalize_inputs(std::span<const Value> inputs, Spaces spaces,
                                        const std::vector<bool>& takes_gaps,
                                        std::vector<Value>& storage) {
  const auto may_have_gaps = [&](size_t i) { return i < takes_gaps.size() && takes_gaps[i]; };
  size_t ready = 0;
  while (ready < inputs.size() && !needs_copy(inputs[ready], spaces, may_have_gaps(ready))) ++ready;
  if (ready == inputs.size()) return inputs;
  for (size_t i = 0; i < inputs.size(); ++i)
    storage.push_back(normalize(inputs[i], spaces, may_have_gaps(i)));
  return storage;
}

}  // namespace oarlock
