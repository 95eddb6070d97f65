// A table of functions by name, which a Value can carry. Fill it first; any thread may then look
// functions up.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/registry.h"

namespace oarlock {

class Module : public Object {
 public:
  void add(std::string name, PackedFunction function) {
    functions_.insert_or_assign(std::move(name), std::move(function));
  }

  // Null for an unknown name. Valid while the module lives.
  const PackedFunction* find(std::string_view name) const {
    const auto found = functions_.find(name);
    return found == functions_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string, PackedFunction, std::less<>> functions_;
};

}  // namespace oarlock
