#include "api/custom_operators.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "compiler/onnx/operators.h"
#include "program/program.h"
#include "runtime/sched/fork.h"

namespace oarlock {
namespace {

using Operators = std::map<std::string, CustomOperator, std::less<>>;

// Never destroyed: at exit, the code behind an operator may have gone before it.
struct Registry {
  static Registry& instance() {
    static auto* registry = new Registry;
    return *registry;
  }

  Operators snapshot() {
    const std::lock_guard lock(mutex);
    return operators;
  }

  ForkSafeMutex mutex;
  Operators operators;
};

// The names of the operators that are not Oarlock's own, or are registered in their place.
void collect(const SourceGraph& graph, const Operators& registered, std::set<std::string>& names) {
  for (const auto& node : graph.nodes) {
    std::string name = qualified_name(node->domain, node->op_type);
    if (registered.contains(name) || !onnx::find_operator(node->domain, node->op_type))
      names.insert(std::move(name));
    for (const auto& entry : node->graphs) collect(*entry.second, registered, names);
  }
}

std::set<std::string> operators_of(const Function& function, const Program& program,
                                   const Operators& registered) {
  std::set<std::string> names;
  for (const Instruction& i : function.code) {
    if (i.opcode == Opcode::kInvoke) collect(*program.deferred[i.b], registered, names);
    if (i.opcode == Opcode::kCall && is_custom_function(program.strings[i.b]))
      names.insert(program.strings[i.b].substr(kCustomPrefix.size()));
  }
  return names;
}

}  // namespace

void register_operator(std::string_view domain, std::string_view name,
                       std::optional<CustomOperator> definition) {
  if (name.empty()) fail(ErrorKind::kInput, "an operator needs a name");
  const std::string key = qualified_name(domain == "ai.onnx" ? "" : domain, name);
  Registry& registry = Registry::instance();
  Operators::node_type replaced;  // Destroyed after the lock, since that calls the application.
  const std::lock_guard lock(registry.mutex);
  replaced = registry.operators.extract(key);
  if (definition) registry.operators.emplace(key, *std::move(definition));
}

CustomInferences registered_inferences() {
  CustomInferences inferences;
  for (const auto& [name, definition] : Registry::instance().snapshot())
    inferences.emplace(name, definition.infer);
  return inferences;
}

CustomInferences bind_custom_operators(const Program& program, FunctionRegistry& functions) {
  const Operators registered = Registry::instance().snapshot();
  std::set<std::string> names = operators_of(program.main, program, registered);
  std::vector<std::string> missing;
  std::ranges::copy_if(names, std::back_inserter(missing),
                       [&](const std::string& name) { return !registered.contains(name); });
  if (!missing.empty()) {
    fail(ErrorKind::kModel,
         "the program uses operators that are not registered in this process: {}. Before opening "
         "it, {}",
         join(missing), onnx::kHowToRegister);
  }
  // The fallback for other inputs has the whole graph, but most sessions never compile it.
  if (!registered.empty()) names.merge(operators_of(program.general, program, registered));

  CustomInferences inferences;
  for (const auto& [name, definition] : registered) {
    if (!names.contains(name)) continue;
    add_custom_function(functions, name, definition.create);
    inferences.emplace(name, definition.infer);
  }
  return inferences;
}

}  // namespace oarlock
