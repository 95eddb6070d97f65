#include "compiler/codegen/tables.h"

#include "compiler/codegen/region_builder.h"

namespace oarlock::codegen {

using ir::Val;

Tables::Tables(const ir::Module& module, Program& program)
    : program_(program),
      device_count_(static_cast<int32_t>(module.targets.size())),
      prepared_(module.prepare.results.begin(), module.prepare.results.end()) {
  for (const ir::Constant& constant : module.constants()) {
    if (!constant.name.empty()) constant_of(constant);
  }
  if (module.spans_devices()) return;
  for (Val result : module.prepare.results) global_of(result);
}

int32_t Tables::constant_of(const ir::Constant& constant) {
  const auto [entry, is_new] = constants_.try_emplace(&constant);
  if (is_new)
    entry->second = append(program_.constants, {constant.tensor, constant.name, constant.baked});
  return entry->second;
}

int32_t Tables::string_of(std::string_view text) {
  const auto [entry, is_new] = strings_.try_emplace(std::string(text));
  if (is_new) entry->second = append(program_.strings, entry->first);
  return entry->second;
}

int32_t Tables::global_of(Val value, int32_t device) {
  const auto [entry, is_new] = globals_.try_emplace(key_of(value, device));
  if (!is_new) return entry->second;
  const Layout layout = Layout::dense(value->dtype(), Shape(*to_constants(value->shape())));
  entry->second = append(program_.globals, {layout, device});
  if (value->constant) stored_constants.emplace_back(entry->second, constant_of(*value->constant));
  return entry->second;
}

int32_t Tables::global_of(Tensor tensor) {
  const int32_t global = append(program_.globals, {tensor.layout});
  stored_constants.emplace_back(global, append(program_.constants, {std::move(tensor), "", true}));
  return global;
}

Indices Tables::globals_of(Val value) const {
  Indices globals;
  for (int32_t device = 0; device < device_count_; ++device) {
    const auto found = globals_.find(key_of(value, device));
    if (found != globals_.end()) globals.push_back(found->second);
  }
  return globals;
}

bool Tables::is_on_host(Val value) const { return globals_.contains(key_of(value, kHost)); }

}  // namespace oarlock::codegen
