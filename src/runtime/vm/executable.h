// A program that is linked and has its weights prepared. Thread-safe once it is loaded.
#pragma once

#include <memory>

#include "program/program.h"
#include "runtime/vm/deferred_function.h"
#include "runtime/vm/environment.h"
#include "runtime/vm/growth_plan.h"
#include "runtime/weights/weight_store.h"

namespace oarlock {

class Executable {
 public:
  // Verifies the program and runs its `prepare` function. The environment must outlive the result.
  // `weights`, if any, take the place of the program's own.
  static std::shared_ptr<Executable> load(std::shared_ptr<const Program> program,
                                          const Environment& environment,
                                          std::shared_ptr<const BoundWeights> weights = {});

  // Another executable, which shares with this one all that the change does not reach. Null if the
  // program has one of the changed weights baked in.
  std::shared_ptr<Executable> updated(WeightChange& change) const;

  Executable(std::shared_ptr<const Program> program, const Environment& environment,
             std::shared_ptr<const BoundWeights> weights = {});

  const Program& program() const { return *program_; }
  const std::shared_ptr<const BoundWeights>& weights() const { return weights_; }
  const GrowthPlan& growth() const { return growth_; }  // Of `main`.
  WeightStore& globals() { return globals_; }
  // By the index of its name in Program::strings.
  const PackedFunction& function(int32_t name) const { return *functions_[name]; }
  DeferredFunction& deferred(int32_t index) { return *deferred_[index]; }

  // Before a run: throws if a file of the model that still holds weights has been overwritten.
  void check_files() const;

  // For `prepare`: a constant of the program, or the weight that is bound in its place.
  Tensor constant(int32_t index) const;
  void store_constant(int32_t global, int32_t index, Parallel& parallel);

 private:
  const std::shared_ptr<const Program> program_;
  const Environment& environment_;
  const std::shared_ptr<const BoundWeights> weights_;
  const GrowthPlan growth_;
  WeightStore globals_;
  std::vector<const MappedFile*> files_in_use_;  // Among those of the program.
  std::vector<const PackedFunction*> functions_;
  std::vector<std::unique_ptr<DeferredFunction>> deferred_;
};

}  // namespace oarlock
