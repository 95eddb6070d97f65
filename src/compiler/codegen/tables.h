// A program's constants, globals and strings, which its functions share. For one thread.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/ir/ir.h"
#include "program/placement.h"
#include "program/program.h"

namespace oarlock::codegen {

// Gives the entry's index.
template <class T>
int32_t append(std::vector<T>& table, T entry) {
  table.push_back(std::move(entry));
  return static_cast<int32_t>(table.size() - 1);
}

// Each thing gets its entry when it is first asked for. The module and the program outlive this.
class Tables {
 public:
  Tables(const ir::Module& module, Program& program);

  int32_t constant_of(const ir::Constant& constant);
  int32_t string_of(std::string_view text);

  bool is_global(ir::Val value) const { return value->constant || prepared_.contains(value); }
  int32_t global_of(ir::Val value, int32_t device = kHost);
  // A new one, baked in.
  int32_t global_of(Tensor tensor);
  // One for each device that has asked for the value so far.
  Indices globals_of(ir::Val value) const;
  bool is_on_host(ir::Val value) const;

  // (global, constant): those that `main` uses as they are.
  std::vector<std::pair<int32_t, int32_t>> stored_constants;

 private:
  Program& program_;
  const int32_t device_count_;
  const std::unordered_set<ir::Val> prepared_;
  std::unordered_map<const ir::Constant*, int32_t> constants_;
  std::unordered_map<uint64_t, int32_t> globals_;  // By key_of().
  std::unordered_map<std::string, int32_t> strings_;
};

}  // namespace oarlock::codegen
