#include "runtime/vm/executable.h"

#include "runtime/vm/execution.h"

namespace oarlock {

Executable::Executable(std::shared_ptr<const Program> program, const Environment& environment)
    : program_(std::move(program)),
      globals_(program_->globals),
      functions_(program_->strings.size()) {
  for (const Function* function : {&program_->prepare, &program_->main, &program_->general}) {
    for (const Instruction& instruction : function->code) {
      if (instruction.opcode != Opcode::kCall) continue;
      functions_[instruction.b] = &environment.functions.find(program_->strings[instruction.b]);
    }
  }
  for (const auto& graph : program_->deferred)
    deferred_.push_back(std::make_unique<DeferredFunction>(graph, environment));
}

std::shared_ptr<Executable> Executable::load(std::shared_ptr<const Program> program,
                                             const Environment& environment) {
  verify(*program);
  auto executable = std::make_shared<Executable>(std::move(program), environment);
  Execution(environment).run(executable, executable->program().prepare, {}, {}, {});
  return executable;
}

}  // namespace oarlock
