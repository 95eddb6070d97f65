#include "runtime/weights/cache_functions.h"

#include "core/module.h"

namespace oarlock {
namespace {

using Arguments = std::span<Value>;

constexpr int64_t kDlpackCpu = 1;

MemorySpace* space_of(const CacheHooks& hooks, int64_t type, int64_t index) {
  if (hooks.space_of) return hooks.space_of(type, index);
  if (type != kDlpackCpu) fail(ErrorKind::kDevice, "there is no device of DLPack type {}", type);
  return nullptr;
}

std::vector<std::string> names_in(std::span<const Value> values) {
  std::vector<std::string> names;
  for (const Value& value : values) {
    if (!value.is_string()) {
      fail(ErrorKind::kInput, "the name of a weight must be a string, but at position {} is {}",
           names.size(), value.describe());
    }
    names.push_back(value.as_string());
  }
  return names;
}

Value as_array(const std::vector<Tensor>& tensors) {
  return Value::List(tensors.begin(), tensors.end());
}

Value as_module(Value array) {
  auto module = std::make_shared<Module>();
  module->add("get_params", [array = std::move(array)](Arguments) { return array; });
  return std::shared_ptr<Object>(std::move(module));
}

void add_editing(FunctionRegistry& registry, const std::string& prefix,
                 const std::shared_ptr<WeightCache>& cache, const CacheHooks& hooks) {
  registry.add(prefix + "load", 3, [cache, hooks](Arguments arguments) {
    const std::string& path = arguments[0].as_string();
    cache->load(hooks.resolve_path ? hooks.resolve_path(path) : path, true,
                space_of(hooks, arguments[1].as_int(), arguments[2].as_int()));
    return Value();
  });
  registry.add(prefix + "get", 1, [cache](Arguments arguments) {
    const std::shared_ptr<const Weight> weight = cache->find(arguments[0].as_string());
    return weight ? Value(weight->get()) : Value();
  });
  registry.add(prefix + "update", FunctionRegistry::kVariadic,
               [cache, prefix](Arguments arguments) {
                 if (arguments.size() != 2 && arguments.size() != 3)
                   fail(ErrorKind::kInput, "'{}update' takes 2 or 3 arguments, not {}", prefix,
                        arguments.size());
                 const bool override = arguments.size() == 3 && arguments[2].as_int() != 0;
                 Tensor tensor = std::exchange(arguments[1], {}).as_tensor();
                 cache->update(arguments[0].as_string(), std::move(tensor), override);
                 return Value();
               });
  registry.add(prefix + "remove", 1, [cache](Arguments arguments) {
    cache->remove(arguments[0].as_string());
    return Value();
  });
  registry.add(prefix + "clear", 0, [cache](Arguments) {
    cache->clear();
    return Value();
  });
}

}  // namespace

void add_cache_functions(FunctionRegistry& registry, const std::shared_ptr<WeightCache>& cache,
                         const CacheHooks& hooks) {
  add_editing(registry, "vm.builtin.tensor_cache.", cache, hooks);
  add_editing(registry, "vm.builtin.ndarray_cache.", cache, hooks);

  const auto numbered = [cache](Arguments arguments) {
    return as_array(cache->select_numbered(arguments[0].as_string(), arguments[1].as_int()));
  };
  const auto listed = [cache](Arguments arguments) {
    return as_array(cache->select(names_in(arguments[0].as_list())));
  };
  const auto unpacked = [cache](Arguments arguments) {
    return as_array(cache->select(names_in(arguments)));
  };
  registry.add("vm.builtin.param_array_from_cache", 2, numbered);
  registry.add("vm.builtin.param_array_from_cache_by_name", 1, listed);
  registry.add("vm.builtin.param_array_from_cache_by_name_unpacked", FunctionRegistry::kVariadic,
               unpacked);
  registry.add("vm.builtin.param_module_from_cache", 2,
               [numbered](Arguments arguments) { return as_module(numbered(arguments)); });
  registry.add("vm.builtin.param_module_from_cache_by_name", 1,
               [listed](Arguments arguments) { return as_module(listed(arguments)); });
}

}  // namespace oarlock
