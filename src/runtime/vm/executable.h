// A program that is linked and has its weights prepared. Thread-safe once it is loaded.
#pragma once

#include <memory>

#include "program/program.h"
#include "runtime/vm/deferred_function.h"
#include "runtime/vm/environment.h"
#include "runtime/weights/weight_store.h"

namespace oarlock {

class Executable {
 public:
  // Verifies the program and runs its `prepare` function. The environment must outlive the result.
  static std::shared_ptr<Executable> load(std::shared_ptr<const Program> program,
                                          const Environment& environment);

  Executable(std::shared_ptr<const Program> program, const Environment& environment);

  const Program& program() const { return *program_; }
  WeightStore& globals() { return globals_; }
  // By the index of its name in Program::strings.
  const PackedFunction& function(int32_t name) const { return *functions_[name]; }
  DeferredFunction& deferred(int32_t index) { return *deferred_[index]; }

 private:
  const std::shared_ptr<const Program> program_;
  WeightStore globals_;
  std::vector<const PackedFunction*> functions_;
  std::vector<std::unique_ptr<DeferredFunction>> deferred_;
};

}  // namespace oarlock
