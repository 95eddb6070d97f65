// Type-erased functions by name. Fill a registry first; any thread may then look functions up.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "core/value.h"

namespace oarlock {

// The arguments are the callee's to consume: it may move from them.
using PackedFunction = std::function<Value(std::span<Value> arguments)>;

class FunctionRegistry {
 public:
  static constexpr int kVariadic = -1;

  // Calls with another number of arguments than `arity` are refused. Names are unique.
  void add(const std::string& name, int arity, PackedFunction function);

  // Valid while the registry lives. Throws a model error for an unknown name.
  const PackedFunction& find(std::string_view name) const;

 private:
  std::map<std::string, PackedFunction, std::less<>> functions_;
};

}  // namespace oarlock
