#include "core/registry.h"

namespace oarlock {

void FunctionRegistry::add(const std::string& name, int arity, PackedFunction function) {
  if (functions_.contains(name)) {
    fail(ErrorKind::kInput, "a function named '{}' is already registered", name);
  }
  functions_[name] = [name, arity, function = std::move(function)](std::span<Value> arguments) {
    if (arity != kVariadic && arguments.size() != static_cast<size_t>(arity)) {
      fail(ErrorKind::kInput, "'{}' takes {} arguments, not {}", name, arity, arguments.size());
    }
    return function(arguments);
  };
}

const PackedFunction& FunctionRegistry::find(std::string_view name) const {
  const auto found = functions_.find(name);
  if (found == functions_.end()) fail(ErrorKind::kModel, "no function is named '{}'", name);
  return found->second;
}

}  // namespace oarlock
